"""`surely_admits` against a brute-force search of every order of admission."""

from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import PodRequest, admit, read_topology
from kubestow.engine.numa.in_flight import InFlight, surely_admits
from kubestow.engine.numa.pod_request import ContainerRequest
from tests.scheduler.support import topology

GPU = "nvidia.com/gpu"
amounts = st.tuples(st.integers(1, 5), st.integers(0, 2)).map(lambda n: (("cpu", n[0]), (GPU, n[1]))[: 1 + bool(n[1])])
pod_requests = st.builds(
    lambda first, others: PodRequest(
        tuple(ContainerRequest(f"c{n}", each, first and n == 0 and len(others) > 1) for n, each in enumerate(others))
    ),
    st.booleans(),
    st.lists(amounts, min_size=1, max_size=2),
)


def admitted_in_order(state, order):
    for pod_request in order:
        if not (admission := admit(state, pod_request)).admitted or admission.certainty != "exact":
            return False
        state = admission.state
    return True


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(2, 16), st.integers(0, 4)), min_size=2, max_size=3),
    st.sampled_from(["single-numa-node", "restricted"]),
    st.sampled_from(["container", "pod"]),
    st.lists(pod_requests, min_size=1, max_size=3),
)
def test_a_bind_is_safe_exactly_if_every_order_admits_all(free, policy, scope, pods):
    report = topology(
        "n", [cpus for cpus, _ in free], cpus=16, policy=policy, topologyManagerScope=scope, threadsPerCore="1"
    )
    for zone, (_, gpus) in zip(report["zones"], free, strict=True):
        zone["resources"].append({"name": GPU, "capacity": "4", "allocatable": "4", "available": str(gpus)})
    state = read_topology(convert(report, NodeResourceTopology), Node(), []).state
    safe = all(admitted_in_order(state, order) for order in permutations(pods))
    assert surely_admits(InFlight(state, tuple(pods[1:])), pods[0]) == safe
