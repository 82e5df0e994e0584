"""Services, PodMonitors, budgets, alerts and the dashboard."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.agent.support import DEPLOY
from tests.chart.test_rendering import render
from tests.chart.values import EVERYTHING
from tests.lab import program
from tests.release import surface

pytestmark = pytest.mark.lab
SWITCHES = dict.fromkeys(["services", "podMonitors", "alerts", "dashboard"], True)
ALERTS = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())
DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING | {"monitoring": SWITCHES | {"labels": {"release": "prometheus"}}})


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("kind", "count"), [("Service", 5), ("PodMonitor", 5), ("PodDisruptionBudget", 3)])
def test_each_selects_the_pods_of_its_own_role(objects, kind, count):
    pods = {name: each["spec"]["template"] for (_, name), each in objects.items() if "template" in each.get("spec", {})}
    selectors = {name: each["spec"]["selector"] for (found, name), each in objects.items() if found == kind}
    assert len(selectors) == count
    for name, selector in selectors.items():
        wanted = selector.get("matchLabels", selector).items()
        assert [each for each, pod in pods.items() if wanted <= pod["metadata"]["labels"].items()] == [name]
        assert {"name": "metrics", "containerPort": 8080} in pods[name]["spec"]["containers"][0]["ports"]


def test_the_chart_carries_the_files_whole_and_with_the_users_labels(objects):
    rule, dashboard = objects["PrometheusRule", "kubestow-alerts"], objects["ConfigMap", "kubestow-dashboard"]
    assert (rule["spec"], json.loads(dashboard["data"]["kubestow.json"])) == (ALERTS, DASHBOARD)
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    for each in (rule, dashboard, objects["PodMonitor", "kubestow-agent"]):
        assert each["metadata"]["labels"]["release"] == "prometheus"
    assert "grafana_dashboard" not in rule["metadata"]["labels"]


def test_the_alerts_fire_when_they_should():
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_the_dashboards_queries_are_valid(tmp_path):
    rules = [{"record": f"query{n}", "expr": each.replace("$__rate_interval", "5m")} for n, each in enumerate(QUERIES)]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", file)


def test_queries_name_only_metrics_and_labels_that_exist():
    suffixes = {"counter": "_total", "gauge": "", "histogram": "_bucket"}
    labels = {name + suffixes[each["type"]]: each["labels"].split() for name, each in surface.metrics(None).items()}
    for query in [*QUERIES, *(rule["expr"] for rule in ALERTS["groups"][0]["rules"])]:
        used = re.findall(r"(\w+)=", query) + re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        for name in re.findall(r"\b(?:kubestow|cc)_\w+", query):
            assert set(used) <= {*labels[name], "job", "le"}, query
