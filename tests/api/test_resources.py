import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.meta import convert
from kubestow.api.pod import Pod, PodSpec
from kubestow.api.resources import format_amount, is_extended, is_guaranteed, pod_requests

PINNED = {"requests": {"cpu": 1, "memory": "1Gi"}, "limits": {"cpu": "1000m", "memory": "1024Mi"}}


def asking(cpu, name="main", sidecar=False):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, "restartPolicy": "Always" if sidecar else ""}


def pod(status=None, **spec):
    return convert({"spec": {"containers": [asking(1)], **spec}, "status": status or {}}, Pod)


def holding(cpu, *conditions):
    return {"containerStatuses": [asking(cpu)], "conditions": conditions}


@pytest.mark.parametrize(
    ("found", "milli"),
    [
        (pod(initContainers=[asking(3, "init")]), 3000),
        (pod(initContainers=[asking(2, "side", True), asking(3, "init")]), 5000),
        (pod(initContainers=[asking(4, "init"), asking(2, "side", True)]), 4000),
        (pod(overhead={"cpu": "250m"}, resources={"requests": {"cpu": 4}}), 4250),
        (pod(holding(2)), 2000),
        (pod(holding(0.5)), 1000),
        (pod(holding(0.5, {"type": "PodResizePending", "reason": "Infeasible"})), 500),
    ],
)
def test_what_a_pod_is_charged(found, milli):
    assert pod_requests(found) == {"cpu": milli}


def test_defaults_stand_in_for_missing_requests_but_not_for_zero():
    found = pod(containers=[asking(0), {"name": "bare"}])
    assert pod_requests(found, defaults={"cpu": 100, "memory": 5}) == {"cpu": 100, "memory": 10}


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), max_size=5), st.lists(st.integers(0, 9), min_size=1))
def test_the_charge_is_the_busiest_moment(first, apps):
    moments = [cpu + sum(c for c, sidecar in first[:n] if sidecar) for n, (cpu, _) in enumerate(first)]
    moments.append(sum(apps) + sum(cpu for cpu, sidecar in first if sidecar))
    found = pod(containers=list(map(asking, apps)), initContainers=[asking(cpu, "i", side) for cpu, side in first])
    assert pod_requests(found) == {"cpu": 1000 * max(moments)}


@pytest.mark.parametrize(
    ("spec", "want"),
    [
        ({"containers": [{"resources": PINNED}]}, True),
        ({"containers": [{"resources": PINNED}], "initContainers": [{}]}, False),
        ({"containers": [{"resources": PINNED | {"limits": {"cpu": 2, "memory": "1Gi"}}}]}, False),
        ({"containers": [{"resources": {key: {"cpu": 0, "memory": 0} for key in PINNED}}]}, False),
        ({"containers": [{}], "resources": PINNED}, True),
    ],
)
def test_guaranteed_means_equal_cpu_and_memory_everywhere(spec, want):
    assert is_guaranteed(convert(spec, PodSpec)) == want


def test_extended_resources_are_those_outside_kubernetes_domains():
    names = ["cpu", "hugepages-2Mi", "nvidia.com/gpu", "kubernetes.io/x", "a.kubernetes.io/x", "requests.a.com/x"]
    assert list(filter(is_extended, names)) == ["nvidia.com/gpu"]


@pytest.mark.parametrize(
    ("name", "amount", "text"),
    [
        ("cpu", 2000, "2"),
        ("cpu", 1500, "1500m"),
        ("memory", 3 << 29, "1.5Gi"),
        ("memory", 9, "9"),
        ("memory", 100 << 30, "100Gi"),
        ("memory", 32769 << 20, "32769Mi"),
        ("a/b", 2048, "2048"),
    ],
)
def test_amounts_print_as_people_write_them(name, amount, text):
    assert format_amount(name, amount) == text
