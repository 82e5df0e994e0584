"""Real kubelets with the CPU Manager's options, judged from the agent's report, from NFD's and from RTE's."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubestow.engine.numa import Certainty
from tests.lab import size
from tests.numa.exporters import EXPORTERS, judge
from tests.numa.judge import replay
from tests.numa.test_lab import add_runtime_class, compare, has_broken_group, random_machine, record

OPTIONS = [None, "strict-cpu-reservation", "distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache"]


def machine_with_options(dice, policy):
    hardware, settings, devices = random_machine(dice, policy)
    options = settings.setdefault("cpuManagerPolicyOptions", {})
    # With both of these, kubelet 1.34 can loop for ever on a NUMA node that has half a core free.
    if (option := dice.choice(OPTIONS)) and not (option == OPTIONS[2] and "full-pcpus-only" in options):
        options[option] = "true"
    return dataclasses.replace(hardware, cores_per_cache=2), settings, devices


@pytest.mark.modern
def test_no_exact_verdict_is_wrong_whichever_exporter_reports(cluster, tmp_path):
    add_runtime_class(cluster)
    machines, pods = size((4, 8), (40, 25))
    with ThreadPoolExecutor(4) as threads:
        seeds = range(2000, 2000 + machines)
        recordings = list(threads.map(lambda seed: record(cluster, seed, pods, machine_with_options), seeds))
    (tmp_path / "recordings.json").write_text(json.dumps(recordings))
    tally = compare(recordings)
    print("agent", dict(tally))
    assert tally[Certainty.EXACT, True] >= 0.95 * machines * pods
    for recording in recordings:
        replay(recording, has_broken_group)
    for exporter in EXPORTERS:
        for keep_failed in False, True:
            tally = judge(exporter, recordings, keep_failed=keep_failed)
            print(exporter, "with" if keep_failed else "without", "the failed pods", dict(tally))
            assert tally["exact", True] >= 0.5 * machines * pods
