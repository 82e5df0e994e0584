"""Operators' workloads, and the autoscalers of workloads. A module is imported when the input needs it."""
