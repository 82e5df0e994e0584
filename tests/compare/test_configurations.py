"""The verdicts on configurations that the quick tests rely on, from the real kube-scheduler."""

import json

import pytest

from tests.lab import size
from tests.plugins.configurations import ACCEPTED, HEADER, REJECTED

pytestmark = pytest.mark.compare

CASES = [(name, content, True) for name, content in ACCEPTED.items()]
CASES += [(name, content, False) for name, (content, _) in REJECTED.items()]


@pytest.mark.parametrize(("content", "starts"), [pytest.param(*case, id=name) for name, *case in CASES[:: size(4, 1)]])
def test_kube_scheduler_starts_only_with_the_configurations_that_we_accept(shared_cluster, content, starts):
    file, connection = shared_cluster.scratch("configuration.json"), {"kubeconfig": str(shared_cluster.kubeconfig)}
    file.write_text(json.dumps(HEADER | content | {"clientConnection": connection}))
    # With --write-config-to it builds its profiles and ends.
    flags = f"--config={file}", "--secure-port=0", f"--write-config-to={file}.out"
    result = shared_cluster.run(shared_cluster.program("kube-scheduler"), *flags, check=False)
    assert (result.returncode == 0) == starts, result.stderr[-1000:]
