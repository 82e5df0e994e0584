"""Capacity planning: node groups, what to add, what can go, and what to move."""
