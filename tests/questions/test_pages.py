import shlex

import pytest

from tests.cli.test_snippets import ROOT, blocks
from tests.faults.gate_support import run, words

SAYS = {
    "find-waste": "A pod with 3 nvidia.com/gpu, 38 cpu",
    "survive-an-outage": "Losing zone-a (4 nodes) displaces 6 pods",
    "upgrade-nodes": "With 3 surge nodes like h100-3, h100-2, h100-1: 6 nodes in 1 wave.",
    "change-a-policy": "would be rejected by their own kubelets",
}


@pytest.mark.parametrize("page", SAYS)
def test_the_pages_commands_run_as_printed(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    printed = ""
    for line in "".join(blocks(f"tasks/{page}.md", "sh")).splitlines():
        arguments = shlex.split(line, comments=True)[1:]
        result, comment = run(*arguments), run(*arguments, "-o", "markdown")
        assert result.exit_code == comment.exit_code == line.endswith("# exits with 1"), line
        assert comment.stdout.startswith(f"### kubestow {arguments[0]}: "), line
        printed += words(result)
    assert SAYS[page] in printed
