"""Node groups: their members, templates and limits."""
