"""Races between a write and the informer, which a real API server cannot be made to repeat."""

import asyncio
from types import SimpleNamespace

from kubestow.agent.topology.publication import Format, Publication
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node
from kubestow.kube.errors import Unreachable
from kubestow.kube.resources import TOPOLOGIES

NODE = Node(ObjectMeta(name="a", uid="node"))


class Server:
    """Keeps every version. The informer shows the one that the test chooses."""

    name = "us"

    def __init__(self):
        self.versions, self.answers = [], True
        self.publication = Publication(self, Format(TOPOLOGIES, lambda zones, _: {"zones": zones}), "a", 100, print)

    def store(self, body):
        metadata = body["metadata"] | {"uid": "object", "resourceVersion": str(len(self.versions) + 1)}
        self.versions.append(body | {"metadata": metadata})

    async def apply(self, resource, name, body, **_):
        self.store(body)
        if not self.answers:
            raise Unreachable("the answer was lost")
        return self.versions[-1]

    def reconcile(self, zones, *, shown):
        self.publication.informer = SimpleNamespace(
            problem=None, items={"a": self.versions[shown - 1]} if shown else {}
        )
        return asyncio.run(self.publication.reconcile(zones, NODE))

    @property
    def history(self):
        return [each["zones"] for each in self.versions]


def test_a_lagging_informer_causes_no_second_write_and_no_false_standby():
    server = Server()
    steps = [("one", 0), ("two", 0), ("two", 0), ("two", 1), ("three", 1), ("three", 2), ("three", 3)]
    done = [server.reconcile(zones, shown=shown) for zones, shown in steps]
    assert done == [True, False, False, True, False, True, True]
    assert (server.history, server.publication.standby_reason) == (["one", "two", "three"], None)


def test_a_write_whose_answer_was_lost_is_not_taken_for_another_writers():
    server = Server()
    server.reconcile("one", shown=0)
    server.answers = False
    assert not server.reconcile("two", shown=1)
    assert "cannot be written" in server.publication.problem
    assert server.reconcile("two", shown=2)
    assert (server.history, server.publication.standby_reason, server.publication.problem) == (
        ["one", "two"],
        None,
        None,
    )


def test_a_writer_under_our_own_name_counts_as_another_writer():
    server = Server()
    server.reconcile("one", shown=0)
    server.store(server.versions[0] | {"zones": "theirs"})
    server.reconcile("two", shown=2)
    assert server.history == ["one", "theirs"]
    assert "on standby" in server.publication.standby_reason
