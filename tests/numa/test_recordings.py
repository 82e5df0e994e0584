from collections import Counter

import pytest
import yaml

from kubestow.engine.numa import Certainty, admit
from tests.numa.judge import managers_reason, read, replay
from tests.recordings import DATA, kubelet_recordings, kubelet_steps


def test_the_converter_gives_the_documented_objects():
    step = next(step for step in kubelet_steps() if step.name == "s19-p12")
    objects = step.objects()
    for each in objects:
        each["metadata"].pop("uid", None)
    assert objects == list(yaml.safe_load_all((DATA / "one-step.yaml").read_text()))


@pytest.mark.parametrize("pod_holdings", [False, True])
def test_every_verdict_and_reason_agrees_with_the_kubelet(pod_holdings):
    verdicts, elsewhere = Counter(), []
    for step in kubelet_steps():
        parsed, pod_request = read(step, pod_holdings)
        admission = admit(parsed.state, pod_request)
        assert admission.reason == managers_reason(step.step), step.name
        verdicts[admission.certainty] += 1
        if parsed.state.policy == "single-numa-node" and step.step["admitted"] and admission.numa != step.numa():
            elsewhere.append(step.name)
    print(verdicts)
    assert verdicts == {Certainty.EXACT: 2999, Certainty.UNCERTAIN: 1}
    assert elsewhere == ["s30-p48"]


def test_the_one_other_numa_node_follows_once_an_earlier_init_container_has_given_back_its_memory():
    step = next(step for step in kubelet_steps() if step.name == "s30-p48")
    first, *others = step.running
    parsed, pod_request = read(step._replace(running=[first | {"holds": {"app0": first["holds"]["app0"]}}, *others]))
    assert admit(parsed.state, pod_request).numa == step.numa()


def test_exact_is_never_wrong_and_seldom_withheld_when_histories_are_replayed_from_empty():
    tally = sum(map(replay, kubelet_recordings()), Counter())
    print(tally)
    assert tally == {(Certainty.EXACT, True): 2956, (Certainty.UNCERTAIN, True): 43, (Certainty.UNCERTAIN, False): 1}


def test_bounds_hold_when_pods_leave_from_unknown_numa_nodes():
    tally = sum((replay(each, lambda step: step.name.endswith("5")) for each in kubelet_recordings()), Counter())
    print(tally)
    assert tally == {(Certainty.EXACT, True): 2895, (Certainty.UNCERTAIN, True): 89, (Certainty.UNCERTAIN, False): 16}
