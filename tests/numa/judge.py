"""Compares the model with a kubelet's recorded history."""

from collections import Counter

from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Certainty, PodRequest, admit, charge, pod_request_of, read_topology, release
from tests.recordings import Step


def read(step, pod_holdings=False):
    """The `TopologyState` of the node before a step, and the request of the step's pod."""
    node, topology, *pods = step.objects(pod_holdings)
    *running, pending = [convert(pod, Pod) for pod in pods]
    topology_state = read_topology(convert(topology, NodeResourceTopology), convert(node, Node), running)
    assert topology_state.warnings == []
    return topology_state, pod_request_of(pending.spec) or PodRequest(())


def managers_reason(step):
    """Node totals (`OutOfcpu` and the like) are checked only after the managers have agreed."""
    reason = step.get("reason")
    return None if not reason or reason.startswith("OutOf") else reason


def replay(recording, forget=lambda step: False):
    """Go through a history by `charge` and `release` alone, checking each exact verdict and all bounds.

    The model is shown the empty node once. It is shown the true state again only before the pods that `forget`
    picks, and then without their NUMA nodes. Returns how often each (certainty, whether it was right) occurred.
    """
    tally, running, held, state = Counter(), {}, {}, None
    for step in recording["steps"]:
        if "delete" in step:
            del running[step["delete"]]
            state = release(state, *held.pop(step["delete"]))
            continue
        now = Step(recording, list(running.values()), step)
        truth, pod_request = read(now)
        if state is None or forget(now):
            state, held = truth.state, {name: (asked, None) for name, (asked, _) in held.items()}
        assert_within(truth.state, state, now.name)
        admission = admit(state, pod_request)
        right = admission.admitted == (managers_reason(step) is None)
        assert right or admission.certainty == Certainty.UNCERTAIN, now.name
        tally[admission.certainty, right] += 1
        if step["admitted"]:
            state, holding = charge(state, pod_request)
            running[now.name], held[now.name] = step, (pod_request, holding)
    for each in held.values():
        state = release(state, *each)
    for zone in state.zones:
        assert zone.memory_group == []
        assert all(amount.least_free == amount.allocatable for amount in zone.resources.values()), zone
    return tally


def assert_within(truth, state, where):
    for real, zone in zip(truth.zones, state.zones, strict=True):
        for name, amount in zone.resources.items():
            assert amount.least_free <= real.resources[name].free <= amount.most_free, (where, zone.id, name)
            assert amount.least_free <= amount.free <= amount.most_free, (where, zone.id, name)
