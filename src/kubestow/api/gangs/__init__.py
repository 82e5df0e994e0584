"""Gangs: pods that start together or not at all, however they were declared."""
