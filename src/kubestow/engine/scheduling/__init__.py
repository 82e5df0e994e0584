"""The scheduling cycle, and the questions that are answered by running it."""
