from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.numa import admit
from kubestow.engine.numa.admission import is_surely_admitted, managed
from kubestow.engine.numa.fast_path import fast_path_numa_node
from kubestow.engine.numa.topology_manager import AdmissionRun
from tests.numa.builders import container, numa_state, pod_request, zone


def gpu_counts(most):
    return st.integers(0, most).flatmap(lambda size: st.tuples(st.just(size), st.integers(0, size)))


zones = st.builds(
    zone, cpu=st.tuples(st.just(6), st.integers(0, 6)), gpu=gpu_counts(3), memory=st.just((8, 8)) | st.just((8, 3))
)
container_limits = st.fixed_dictionaries(
    {"cpu": st.integers(1, 7), "gpu": st.integers(0, 2), "memory": st.integers(1, 5)}
)


@settings(max_examples=300)
@given(
    st.lists(zones, min_size=1, max_size=3),
    st.sampled_from(["single-numa-node", "restricted", "best-effort"]),
    st.sampled_from(["pod", "container"]),
    st.sampled_from(["Static", "None"]),
    st.lists(container_limits, min_size=1, max_size=2),
)
def test_the_fast_path_answers_as_a_full_admission_run_does(zones, policy, scope, memory, apps):
    before = numa_state(zones, policy, scope, memoryManagerPolicy=memory)
    wanted = managed(
        before.layout, pod_request(apps=[container(f"app{index}", **limits) for index, limits in enumerate(apps)])
    )
    run, admission = AdmissionRun(before, wanted, predicting=True), admit(before, wanted)
    assert admission.reason == (None if run.admitted else run.failures[0].reason)
    assert is_surely_admitted(before, wanted) == (admission.admitted and admission.certainty == "exact")
    assumed = before.replace(layout=before.layout.replace(assumed=True))
    assert not is_surely_admitted(assumed, wanted)
    if run.admitted and fast_path_numa_node(before, wanted) is not None:
        assert admission.numa == {name: before.layout.numa_ids(mask) for name, mask in run.touched.items()}
        assert admission.state.groups == run.admitted[0].groups
        for name, pool in run.admitted[0].pools.items():
            assert admission.state.account_of[name].free == pool.usable
