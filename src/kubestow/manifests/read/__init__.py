"""Files as a stream of JSON documents."""
