"""Kueue's objects, and the workloads that wait in its queues."""
