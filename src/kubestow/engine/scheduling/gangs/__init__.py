"""Scheduling a gang: all of its minimum or nothing, in the network domains that it asks for."""
