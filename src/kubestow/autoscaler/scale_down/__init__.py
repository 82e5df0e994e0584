"""Removing nodes, and evicting their pods."""
