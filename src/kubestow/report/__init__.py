"""Answers as tables for people, and as documents for programs."""
