"""Gangs in the standalone scheduler. `members`, `reserved_nodes` and `decision` do no I/O."""
