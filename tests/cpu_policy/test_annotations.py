import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api import crane
from kubestow.api.meta import ObjectMeta, convert
from kubestow.api.pod import Container, Pod, PodSpec
from tests.cpu_policy.support import annotations, result


def container(request, limit):
    return convert({"resources": {"requests": {"cpu": request}, "limits": {"cpu": limit} if limit else {}}}, Container)


def annotated(spec=PodSpec(), **given):  # noqa: B008
    return Pod(ObjectMeta("p", annotations=annotations(**given)), spec)


@pytest.mark.parametrize("written", ["none", "exclusive", "numa", "immovable", "Exclusive", "static", "", None])
def test_only_the_four_policies_count(written):
    known = written in ("none", "exclusive", "numa", "immovable")
    assert crane.cpu_policy(annotations(written)) == (written if known else None)
    assert crane.invalid_annotations(annotated(policy=written)) == (
        [] if known or written is None else [crane.UNKNOWN_POLICY]
    )


@pytest.mark.parametrize(
    ("words", "want"), [("1 t T true True TRUE", True), ("0 f F false False FALSE", False), ("yes fALSE 2", None)]
)
def test_awareness_is_a_go_boolean(words, want):
    assert {crane.awareness(annotations(aware=word)) for word in words.split()} == {want}


@pytest.mark.parametrize(
    ("asked", "limit", "want"), [(2, "2000m", 2), ("1500m", "1500m", 0), (1, 2, 0), (1, None, 0), (0, "0", 0)]
)
def test_guaranteed_cpus_are_whole_and_equal_the_limit(asked, limit, want):
    assert crane.guaranteed_cpus(container(asked, limit)) == want


def test_targets_are_the_app_containers_with_guaranteed_cpus():
    spec = PodSpec((container(2, 2), container("100m", 1), container(1, 1)), init_containers=(container(8, 8),))
    assert list(crane.target_containers(annotated(spec))) == [0, 2]
    assert crane.topology_request(annotated(spec, policy="numa")).requests == {"cpu": 3000}
    assert crane.target_containers(annotated(spec, policy="none")) == {}


def test_only_numa_nodes_of_a_result_are_charged():
    pod = annotated(result=result(node1=4)[:-1] + ',{"name":"socket0","type":"Socket"}]')
    assert [zone.name for zone in crane.topology_result(pod)] == ["node1", "socket0"]
    assert crane.numa_result(pod) == {"node1": {"cpu": 4000}}


@pytest.mark.parametrize("text", ["[", "{}", "[1]", result(node0="many"), result(node0=-1), "\ud800"], ids=ascii)
def test_a_malformed_result_counts_as_absent(text):
    pod = annotated(result=text)
    assert (crane.numa_result(pod), crane.invalid_annotations(pod)) == ({}, [crane.MALFORMED_RESULT])


def test_a_result_is_written_as_crane_writes_it_and_without_zeros():
    written = crane.encode_result({"node0": {"cpu": 4000, "memory": 0}})
    assert written == '[{"name":"node0","type":"Node","resources":{"capacity":{"cpu":"4"}}}]'


SHARE = st.dictionaries(st.sampled_from(["cpu", "memory", "example.com/x"]), st.integers(1, 1 << 50))


@given(st.dictionaries(st.text(max_size=5), SHARE, max_size=4))
def test_a_result_reads_back_exactly(shares):
    assert crane.numa_result(annotated(result=crane.encode_result(shares))) == shares
