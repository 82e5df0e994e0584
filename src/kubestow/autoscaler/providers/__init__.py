"""The built-in cloud providers."""
