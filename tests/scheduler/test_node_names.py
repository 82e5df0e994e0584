import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow import NodeInfo, Snapshot
from kubestow.scheduler.extender.node_names import LONGEST, NodeNames, NodeRows
from kubestow.testing import make_node

# Long names that differ only in one of their eight-byte words, and names that begin with others.
NAMES = st.lists(st.sampled_from(["a", "b", "node-123"]), min_size=1, max_size=3).map("".join)


def read(text):
    return NodeNames.read(msgspec.Raw(text))


@given(st.lists(NAMES, max_size=8), st.lists(NAMES))
def test_the_index_agrees_with_the_snapshot_as_nodes_come_and_go(toggled, others):
    snapshot, index, asked = Snapshot(), NodeRows(), toggled + others
    for name in toggled:
        if name in snapshot.rows:
            snapshot.remove_node(name)
        else:
            snapshot.add_node(NodeInfo(make_node(name)))
        assert index.rows(NodeNames.of(asked), snapshot).tolist() == [snapshot.rows.get(each, -1) for each in asked]


def test_the_index_tells_apart_names_whose_hashes_begin_alike():
    snapshot, asked = Snapshot(), [f"node-{number}" for number in range(3000)]
    for name in asked[::2]:
        snapshot.add_node(NodeInfo(make_node(name)))
    assert len(set(NodeNames.of(asked[::2]).hashes() >> 48)) < len(snapshot.rows)
    assert NodeRows().rows(NodeNames.of(asked), snapshot).tolist() == [snapshot.rows.get(each, -1) for each in asked]


@given(
    st.dictionaries(st.text("a-.,:[] ").map(lambda name: name.lstrip(",")), st.booleans()),
    st.sampled_from([",", ", "]),
    st.text(),
)
def test_chosen_names_come_back_as_the_json_module_would_write_them(chosen, comma, reason):
    names, mask = read(json.dumps(list(chosen), separators=(comma, ":"))), np.array(list(chosen.values()), bool)
    assert names.strings() == list(chosen)
    assert json.loads(bytes(names.array(mask))) == [name for name in chosen if chosen[name]]
    assert json.loads(bytes(names.mapping({reason: mask, f"not {reason}": ~mask}))) == {
        name: reason if chosen[name] else f"not {reason}" for name in chosen
    }


def test_needless_escapes_are_undone():
    assert read(r'["\u0061"]').strings() == ["a"]


@pytest.mark.parametrize(
    "value",
    ["a", 1, {}, {"a": "b"}, [1], ["a", 1], [["a"]], [{"a": "b"}], ['a"b'], ["é"], [","], ["a" * (LONGEST + 1)]],
)
def test_anything_but_an_array_of_names_is_rejected(value):
    with pytest.raises((ValueError, msgspec.DecodeError)):
        read(msgspec.json.encode(value))
