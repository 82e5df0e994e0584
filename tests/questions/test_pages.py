import shlex

import pytest

from tests.cli.test_snippets import ROOT, blocks
from tests.faults.gate_support import run, words
from tests.objects import GPU, node, pod, topology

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


@pytest.mark.parametrize("question", ["usage", "drain --waves", "drain --outage --node a", "plan --reschedule"])
@pytest.mark.parametrize("allocatable", [{}, {"cpu": "1e12", "memory": "1Pi", "pods": "9", GPU: "1e12"}])
def test_an_odd_node_gets_an_answer(question, allocatable):
    odd = node("a") | {"status": {"allocatable": allocatable}}
    result = run(*question.split(), objects=[odd, topology("a"), node("b"), pod("bare", on="a", owner=None)])
    assert result.exit_code in (0, 1) and result.stdout.startswith("Kubernetes"), result.stderr
