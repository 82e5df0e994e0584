"""The scheduling cycle and its extension points."""
