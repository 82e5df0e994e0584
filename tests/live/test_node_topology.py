"""The named states of a node's pods and of its report, and the transitions between them."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.fingerprint import FINGERPRINT, fingerprint
from kubestow.live.node_topology import BlockReason, NodeTopology, TopologyRules
from kubestow.live.pod_tracker import TRANSITIONS
from tests.numa.builders import free, node, pod, topology, zone

TIMEOUT = TopologyRules().report_timeout


class Story:
    """A node with 8 CPUs and pods of 2. Each method is one event."""

    def __init__(self):
        self.now, self.subject = 1e9, NodeTopology(TopologyRules())
        self.subject.set_node(node())

    def play(self, *events):
        for event in events:
            name, *arguments = event.split()
            getattr(self, name)(*arguments)
            self.predicted, self.gate = self.subject.reconcile(self.now, expected=True)
        return self

    def _put(self, uid, *, started=True, terminating=False, **status):
        made, moment = pod(uid, cpu=2), datetime.fromtimestamp(self.now, UTC)
        metadata = made.metadata.replace(deletion_timestamp=moment if terminating else None)
        status = made.status.replace(start_time=moment if started else None, **status)
        self.subject.put(made.replace(metadata=metadata, status=status), self.now)

    def _publish(self, uids, cpus=8, **attributes):
        self.subject.set_topology(topology([zone(cpu=(cpus, cpus - 2 * len(uids)))], **attributes), self.now)

    def bind(self, uid):
        self._put(uid, started=False, phase="Pending")

    def start(self, uid):
        self._put(uid)

    def terminate(self, uid):
        self._put(uid, terminating=True)

    def finish(self, uid):
        self._put(uid, phase="Succeeded")

    def reject(self, uid):
        self._put(uid, phase="Failed", reason="TopologyAffinityError")

    def delete(self, uid):
        self.subject.drop(uid, self.now)

    def forget(self, uid):
        self.subject.drop(uid, self.now, admitted=False)

    def report(self, *uids):
        self._publish(uids, podHoldings=json.dumps({uid: {0: {"cpu": 2}} for uid in uids}))

    def fingerprint(self, *uids):
        self._publish(uids, **{FINGERPRINT: fingerprint(("default", uid) for uid in uids)})

    def counts(self, *uids):
        self._publish(uids)

    def reconfigure(self, *uids):
        self._publish(uids, cpus=10)

    def unusable(self):
        self._publish((), policy="unknown")

    def wait(self):
        self.now += TIMEOUT


@pytest.mark.parametrize(
    ("events", "state", "free_cpus"),
    [
        ("bind a", "bound", 6),
        ("bind a, start a", "started", 6),
        ("bind a, report a", "reported", 6),
        ("bind a, report a, start a", "reported", 6),
        ("bind a, delete a", "departed", 8),
        ("bind a, forget a", None, 8),
        ("bind a, reject a", None, 8),
        ("report a, bind a", "reported", 6),
        ("start a, report a", "reported", 6),
        ("start a, finish a", "departed", 8),
        ("start a, finish a, wait", None, 8),
        ("start a, forget a", None, 8),
        ("start a, report a, report", "started", 6),
        ("start a, report a, delete a", "departed", 8),
        ("start a, report a, forget a", "departed", 8),
        ("start a, report a, delete a, wait", "departed", 8),
        ("start a, report a, delete a, report", None, 8),
        ("start a, report a, terminate a", "reported", 6),
        ("start a, report a, terminate a, report", "released", 8),
        ("start a, report a, terminate a, report, report a", "reported", 6),
        ("start a, report a, terminate a, report, delete a", None, 8),
        ("start a, report a, terminate a, report, forget a", None, 8),
        ("bind a, report a, reconfigure a", "bound", 8),
        ("start a, report a, reconfigure a", "started", 8),
        ("report a, finish a", "departed", 8),
    ],
)
def test_the_state_of_a_pod_and_what_it_is_charged(events, state, free_cpus):
    story = Story().play("report", *events.split(", "))
    assert (story.subject.tracker.state("a"), free(story.predicted.state)) == (state, [(free_cpus, free_cpus)])


@pytest.mark.parametrize(
    ("events", "state", "baseline"),
    [
        ("wait", "missing", None),
        ("report a", "matched", {"a"}),
        ("report a, unusable", "missing", None),
        ("start a, counts a", "unmatched", None),
        ("start a, counts a, wait", "matched", {"a"}),
        ("start a, counts, wait", "unmatched", None),
        ("fingerprint, start a, fingerprint a", "matched", {"a"}),
        ("fingerprint, bind a, fingerprint a", "unmatched", set()),
        ("start a, report a, fingerprint b", "unmatched", {"a"}),
        ("start a, report a, reconfigure a", "unmatched", None),
    ],
)
def test_the_state_of_a_report_and_the_pods_of_the_baseline(events, state, baseline):
    report = Story().play(*events.split(", ")).subject.report
    assert (report.state, report.baseline and set(report.baseline.pods)) == (state, baseline)


def test_a_report_is_read_again_only_after_a_change_that_concerns_it():
    story = Story().play("report a")
    report = story.subject.report
    story.subject.set_node(node())
    story.bind("b")
    assert report.state == "matched"
    story.bind("a")
    assert report.state == "unmatched"
    story.subject.set_node(node(gpu=1))
    assert report.state == "unparsed"


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ("bind a", BlockReason.NONE),
        ("start a", BlockReason.STALE),
        ("start a, report a", BlockReason.NONE),
        ("start a, report a, delete a", BlockReason.STALE),
        ("start a, delete a", BlockReason.NONE),
    ],
)
def test_only_a_change_that_the_exporter_could_see_makes_its_report_stale(events, reason):
    assert Story().play("report", *events.split(", "), "wait").gate.block_reason == reason


@pytest.mark.parametrize(("event", "unknown"), [("delete a", True), ("forget a", False)])
def test_an_unreported_pod_that_departs_makes_the_affinity_of_the_others_unknown(event, unknown):
    assert Story().play("report", "bind a", "bind b", event).gate.in_flight.affinity_unknown == unknown


POD_EVENTS = ["bind", "start", "terminate", "finish", "reject", "delete", "forget"]
REPORTS = ["report", "fingerprint", "counts", "reconfigure"]
EVENTS = [f"{name} {uid}" for name in POD_EVENTS for uid in "ab"]
EVENTS += [f"{name} {uids}" for name in REPORTS for uids in ("", "a", "b", "a b")] + ["unusable", "wait"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(EVENTS), min_size=10, max_size=30))
def test_in_any_order_of_events_a_pod_is_reported_exactly_while_the_baseline_covers_it(events):
    story = Story()
    for event in events:
        subject = story.play(event).subject
        for uid, tracked in subject.tracker.tracked.items():
            assert tracked.state in TRANSITIONS
            assert (tracked.state == "reported") == subject.report.covers(uid)
            assert tracked.state == "reported" or (tracked.state == "bound") == (tracked.started_at is None)
