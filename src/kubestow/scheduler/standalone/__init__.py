"""`kubestow scheduler`."""
