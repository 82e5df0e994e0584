"""`kubestow extender`."""
