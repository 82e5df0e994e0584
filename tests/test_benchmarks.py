import sys

import pytest
from click.testing import CliRunner

from benchmarks import irregular, stress, trace
from benchmarks.measure import measure
from kubestow import from_objects

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,4000,1024,1,T4\nb,1000,1024,0,\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\nhalf,2000,512,1,500\ntenth,1000,0,1,100\nplain,1000,512,0,0\n"


@pytest.fixture
def small_trace(tmp_path):
    (tmp_path / trace.NODES).write_text(NODES)
    (tmp_path / trace.PODS).write_text(PODS)
    return trace.read(tmp_path)


def test_a_share_of_a_gpu_becomes_a_whole_one(small_trace):
    [half] = [each for each in trace.objects(*small_trace) if each["metadata"]["name"] == "half"]
    assert half["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2000m", "memory": "512Mi", trace.GPU: "1"}


@pytest.mark.parametrize(
    ("places", "want"),
    [
        ({"half": "a", "tenth": None, "plain": "b"}, []),
        ({"half": "a", "tenth": "a", "plain": "b"}, ["a is overfilled by 1 nvidia.com/gpu"]),
        ({"half": "a", "tenth": None, "plain": None}, ["plain has no place, but fits on a"]),
        ({"half": "a", "tenth": None, "plain": "c"}, ["plain on c is not of this trace"]),
        ({"half": "a", "plain": "b"}, ["tenth is listed 0 times"]),
    ],
)
def test_the_check_finds_what_is_wrong_with_a_plan(small_trace, places, want):
    plan = [{"name": name, "node": node} for name, node in places.items()]
    assert list(trace.faults(*small_trace, plan)) == want


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")
def test_a_measured_peak_is_the_commands_own(tmp_path):
    ballast = b"x" * (100 << 20)
    run = measure([sys.executable, "-S", "-c", "print(len(b'x' * (30 << 20))); raise SystemExit(3)"], tmp_path / "out")
    assert run.status == 3
    assert int((tmp_path / "out").read_text()) < run.peak_bytes < len(ballast)


@pytest.mark.parametrize("name", irregular.CASES)
def test_an_irregular_case_is_read_whole(name):
    cluster = from_objects(irregular.CASES[name].objects(irregular.Size(0.02)))
    assert (cluster.ignored, cluster.mistakes) == ([], [])
    assert cluster.pending or cluster.bound


def test_a_case_beyond_a_limit_fails_the_stress_benchmark(monkeypatch):
    monkeypatch.setattr(stress, "LOOP", [sys.executable, "-S", "-c", "sum(range(1_000_000))"])
    monkeypatch.setattr(stress, "LIMITS", (10_000, 1))
    result = CliRunner().invoke(stress.main, ["drain", "--scale=0.02"])
    assert (result.exit_code, result.stdout.splitlines()[-1].split("|")[-2]) == (1, " 1 MiB ")
