"""Jobs whose queue is not in the input are judged as if admitted."""

from tests.faults.gate_support import EKS, E, answer, run


def test_no_rack_holds_the_job_and_its_queue_is_unknown():
    plan = answer("plan", E, EKS / "kueue-one-rack.yaml")
    [job] = (each for each in plan["workloads"] if each["name"] == "tas")
    assert (job["pods"], job["placed"], job["admitted"]) == (16, 0, None)
    assert "needs 16 nodes in one rack" in job["message"]
    assert any("LocalQueue ml/q is not in the input" in each for each in plan["warnings"])


def test_a_suspended_job_with_a_queue_is_judged():
    result = run("plan", E, EKS / "kueue-suspended.yaml")
    assert result.exit_code == 1
    assert "Job ml/queued: no place for" in result.stdout


def test_strict_fails_where_admission_is_unknown():
    job = (EKS / "kueue-suspended.yaml").read_text().replace(": 100", ": 1").replace("160", "100m")
    assert run("plan", E, text=job).exit_code == 0
    assert "not known whether Kueue admits ml/queued" in run("plan", "--strict", E, text=job).stderr
