from hypothesis import given
from hypothesis import strategies as st

from kubestow import NodeInfo, Snapshot
from kubestow.scheduler.node_index import NodeIndex
from kubestow.testing import make_node

NAMES = st.text("abc", min_size=1, max_size=2)


@given(st.lists(NAMES, max_size=8), st.lists(NAMES))
def test_it_agrees_with_the_snapshot_as_nodes_come_and_go(toggled, asked):
    snapshot, index = Snapshot(), NodeIndex()
    for name in toggled:
        if name in snapshot.rows:
            snapshot.remove_node(name)
        else:
            snapshot.add_node(NodeInfo(make_node(name)))
        assert index.rows(asked, snapshot).tolist() == [snapshot.rows.get(each, -1) for each in asked]
