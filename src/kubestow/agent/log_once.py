"""Warnings about lasting conditions, which a loop would otherwise repeat on every round."""

import logging
from collections.abc import Iterable


class LogOnce:
    def __init__(self, log: "logging.Logger | logging.LoggerAdapter[logging.Logger]") -> None:
        self._log = log
        self._standing: list[str] = []

    def update(self, warnings: Iterable[str] = ()) -> None:
        """Log the warnings that are new, and note those that have ended."""
        current = list(warnings)
        for warning in current:
            if warning not in self._standing:
                self._log.warning("%s", warning, stacklevel=2)
        for warning in self._standing:
            if warning not in current:
                self._log.info("resolved: %s", warning, stacklevel=2)
        self._standing = current
