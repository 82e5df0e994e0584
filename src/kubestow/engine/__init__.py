"""The engine: a snapshot in, a decision out. No I/O and no clock."""
