"""What the API server does with an object: storage, admission and validation."""
