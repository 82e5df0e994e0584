from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.numa import admit
from kubestow.engine.numa.admission import is_sure, managed
from kubestow.engine.numa.fast_path import plain_zone
from kubestow.engine.numa.topology_manager import AdmissionRun
from tests.numa.builders import container, machine, pod_request, zone


def stocks(most):
    return st.integers(0, most).flatmap(lambda size: st.tuples(st.just(size), st.integers(0, size)))


zones = st.builds(
    zone, cpu=st.tuples(st.just(6), st.integers(0, 6)), gpu=stocks(3), memory=st.just((8, 8)) | st.just((8, 3))
)
asks = st.fixed_dictionaries({"cpu": st.integers(1, 7), "gpu": st.integers(0, 2), "memory": st.integers(1, 5)})


@settings(max_examples=300)
@given(
    st.lists(zones, min_size=1, max_size=3),
    st.sampled_from(["single-numa-node", "restricted", "best-effort"]),
    st.sampled_from(["pod", "container"]),
    st.sampled_from(["Static", "None"]),
    st.lists(asks, min_size=1, max_size=2),
)
def test_the_short_cut_answers_as_the_whole_course_does(zones, policy, scope, memory, apps):
    before = machine(zones, policy, scope, memoryManagerPolicy=memory)
    wanted = managed(
        before.layout, pod_request(apps=[container(f"app{index}", **ask) for index, ask in enumerate(apps)])
    )
    course, admission = AdmissionRun(before, wanted, predicting=True), admit(before, wanted)
    assert admission.reason == (None if course.admitted else course.failures[0].reason)
    assert is_sure(before, wanted) == (admission.admitted and admission.certainty == "exact")
    assumed = before.replace(layout=before.layout.replace(assumed=True))
    assert not is_sure(assumed, wanted)
    if course.admitted and plain_zone(before, wanted) is not None:
        assert admission.numa == {name: before.layout.numa_ids(mask) for name, mask in course.touched.items()}
        assert admission.machine.groups == course.admitted[0].groups
        for name, pool in course.admitted[0].pools.items():
            assert admission.machine.account_of[name].free == pool.usable
