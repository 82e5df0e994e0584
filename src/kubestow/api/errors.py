"""Errors that are the user's to fix."""


class InputError(ValueError):
    """Input that cannot be used. The message names the place and the cause."""
