"""The whole plan, and how full it leaves the nodes."""
