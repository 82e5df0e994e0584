import io
import sys

import pytest

from kubestow.cli import output, progress
from tests.lab.waiting import wait_for


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def start_terminal(monkeypatch):
    """pytest replaces standard error between a fixture and its test."""
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")

    def start():
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    return start


def test_work_that_reports_nothing_shows_until_the_result_is_printed(start_terminal):
    terminal = start_terminal()
    with progress.progress_bar("Working"):
        with progress.progress_bar("Placing", 2000) as report:
            report(1000)
            wait_for(lambda: "1,000 of 2,000 pods" in terminal.getvalue())
            report(2000)
            wait_for(lambda: terminal.getvalue().rfind("Working") > terminal.getvalue().rfind("Placing"))
        output.show("result\n", ["careful"])
    assert terminal.getvalue().endswith("careful\n")


def test_without_a_terminal_there_is_no_bar():
    with progress.progress_bar("Working") as report:
        assert report is None
