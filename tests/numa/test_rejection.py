import pytest

from kubestow.engine.numa import admit, explain_rejection
from tests.numa.builders import container, numa_state, pod_request, zone
from tests.numa.judge import read
from tests.recordings import kubelet_steps

BEST_EFFORT = "use a node whose topologyManagerPolicy is best-effort"
CASES = {
    "fragmented": (
        numa_state([zone(gpu=(4, 3))] * 2),
        pod_request(gpu=4),
        "needs 4 nvidia.com/gpu on one NUMA node; NUMA node 0 has 3 free, NUMA node 1 has 3",
        ["ask for 3 nvidia.com/gpu instead of 4", "free 1 nvidia.com/gpu on NUMA node 0", BEST_EFFORT],
    ),
    "apart": (
        numa_state([zone(cpu=(8, 2), gpu=1), zone(cpu=8, gpu=(1, 0))]),
        pod_request(cpu=4, gpu=1),
        "needs 4 cpu and 1 nvidia.com/gpu on one NUMA node; NUMA node 0 has 2 cpu and 1 nvidia.com/gpu free,"
        " NUMA node 1 has 8 cpu and 0 nvidia.com/gpu",
        ["ask for 2 cpu instead of 4", "free 2 cpu on NUMA node 0", BEST_EFFORT],
    ),
    "unequal widths": (
        numa_state([zone(cpu=32, gpu=4)] * 2, "restricted"),
        pod_request(cpu=8, gpu=6),
        "needs 1 NUMA node for 8 cpu and 2 NUMA nodes for 6 nvidia.com/gpu;"
        " the restricted policy wants the same number for each",
        [
            "ask for at least 33 cpu, so that all span 2 NUMA nodes",
            "ask for 4 nvidia.com/gpu instead of 6",
            BEST_EFFORT,
        ],
    ),
    "half a core": (
        numa_state([zone(cpu=8)], cpuManagerPolicyOptions="full-pcpus-only=true", threadsPerCore=2),
        pod_request(cpu=3),
        "needs 3 cpu, but full-pcpus-only gives out whole cores of 2 threads",
        ["ask for whole cores of 2 threads: 4 cpu", "ask for 2 cpu instead of 3"],
    ),
    "tied": (
        numa_state([zone(cpu=(8, 2)), zone(cpu=8)]),
        pod_request(init=[container("setup", cpu=1)], cpu=4),
        "container main, after those before it, needs 4 cpu on one NUMA node; NUMA node 0 has 2 free,"
        " NUMA node 1 has 8; an init container ties it to NUMA node 0",
        [
            "give init container setup a fractional cpu request, which is not pinned",
            "ask for 2 cpu instead of 4 in container main",
            "free 2 cpu on NUMA node 0",
            "use a node whose topologyManagerScope is pod",
            BEST_EFFORT,
        ],
    ),
    "memory group": (
        numa_state([zone(memory=("256Gi", "248Gi")), zone(memory="256Gi")], "best-effort"),
        pod_request(memory="300Gi"),
        "needs 300Gi memory on NUMA nodes 0 and 1 together; NUMA node 0 has 248Gi free, NUMA node 1 has 256Gi;"
        " memory that is pinned to one NUMA node keeps NUMA node 0 out of any group",
        ["ask for 256Gi memory instead of 300Gi", "move the pods with pinned memory off NUMA node 0"],
    ),
}


@pytest.mark.parametrize(("before", "wanted", "detail", "advice"), CASES.values(), ids=CASES)
def test_a_rejection_gives_the_numbers_and_what_would_help(before, wanted, detail, advice):
    assert explain_rejection(before, wanted) == (admit(before, wanted).reason, detail, advice)


def test_recorded_rejections_can_be_explained_and_most_have_advice():
    rejections = [step for step in kubelet_steps() if step.step.get("reason", "").endswith("Error")][::3]
    explained = [explain_rejection(parsed.state, wanted) for parsed, wanted in map(read, rejections)]
    assert [each.reason for each in explained] == [step.step["reason"] for step in rejections]
    assert sum(bool(each.advice) for each in explained) > 0.75 * len(rejections)
