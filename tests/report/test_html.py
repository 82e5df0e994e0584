"""The page, in a real Chromium."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from kubestow.cli import main
from tests.lab import program
from tests.objects import ZONE, group, node, pod, pods, topology

EXAMPLE = Path(__file__).parents[2] / "examples/gpu-cluster"
RACKS = EXAMPLE.with_name("racks")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET, timeout=180_000)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a plan. The page may log nothing, and fetch nothing but itself."""
    page, file, events = browser.new_page(), tmp_path / "plan.html", []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: events.append(request.url))

    def show(*objects, path="-", status=0, command="plan"):
        result = run(command, path, "html", objects)
        assert result.exit_code == status
        file.write_bytes(result.stdout_bytes)
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert set(events) == {file.as_uri()}


def run(command, path, output, objects=()):
    arguments = [*command.split(), str(path), "-o", output]
    return CliRunner().invoke(main, arguments, json.dumps(objects), env={"COLUMNS": "9999"}, catch_exceptions=False)


def failures(page):
    return "\n".join(page.locator("section.red").all_inner_texts())


def figures(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))


def names(page):
    return page.locator("#cards h3").all_text_contents()


def gpus(zone):
    return zone.locator(".cells i").evaluate_all("cells => cells.map((each) => each.className)")


def test_the_page_shows_zones_waiting_pods_and_purchases(show):
    held = [pod(f"held-{index}", 2, gpus=3, on="a") for index in range(2)]
    machines = [node("a", cpu=64, gpus=8), topology("a", ((30, 1), (30, 1))), node("b", cpu=64, gpus=8), topology("b")]
    page = show(
        *machines, *held, *pods("train", 3, 2, gpus=3), pod("huge", 2, gpus=9), group("big", 7.5, gpus=4), status=1
    )
    assert figures(page) == {
        "Pods placed": "3",
        "Pods unschedulable": "1",
        "Pods evicted": "0",
        "Nodes to add": "1",
        "Added cost an hour": "7.50",
        "Warnings": "1",
        "GPUs used": "6",
        "GPUs planned": "9",
        "GPUs free": "0",
        "GPUs stranded": "5",
    }
    assert names(page) == ["big-new-1", "b", "a"]
    zones = page.locator(".zone").all()
    assert [gpus(zones[0]), gpus(zones[-1])] == [[part] * 3 + ["stranded"] for part in ("planned", "used")]
    assert zones[0].get_by_role("img", name="cpu: 0 used, 2 planned, 0 free, 30 stranded").is_visible()
    waiting = failures(page)
    assert "default/huge" in waiting and "needs 9 nvidia.com/gpu" in waiting and "A new node of big" in waiting

    page.keyboard.press("/")
    page.keyboard.type("HELD-1")
    assert names(page) == ["a"] and not failures(page)
    page.fill("#search", "")
    page.get_by_role("button", name="New").click()
    assert names(page) == ["big-new-1"]


def test_names_and_labels_stay_text(show):
    text = "</script><!--<b id=made>$data &amp; \"'"
    page = show(node(text, labels={text: text}), pod(text), pod(f"{text}2", 99, nodeSelector={text: "x"}), status=1)
    page.get_by_text("Pods and labels").click()
    page.get_by_text(f"{text}={text}", exact=True).wait_for()
    assert names(page) == [text] and f"default/{text}2" in failures(page)
    assert not page.locator("#made").count()


def test_the_example_is_readable_in_light_and_dark_and_on_a_phone(show):
    page = show(path=EXAMPLE)
    brightness = "(name) => getComputedStyle(document.body)[name].match(/\\d+/g).reduce((sum, n) => sum + +n, 0) / 3"
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        assert sign * (page.evaluate(brightness, "backgroundColor") - page.evaluate(brightness, "color")) > 180
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page = show(path=EXAMPLE, command="plan --scale-down")
    assert page.locator("#cards").bounding_box()["y"] < 2 * 700


def test_five_thousand_nodes_are_drawn_a_page_at_a_time_and_all_are_searched(show):
    machines = [each for i in range(5000) for each in (node(f"n{i}", f"p{i % 50}", cpu=64, gpus=8), topology(f"n{i}"))]
    page = show(*machines, *pods("train", 100, 2, gpus=3))
    assert len(names(page)) == 60 and page.locator("*").count() < 10_000 and figures(page)["GPUs planned"] == "300"
    page.get_by_role("button", name="Show more (4,940 left)").click()
    assert len(names(page)) == 180 and page.locator(":focus h3").inner_text() == names(page)[60]
    page.fill("#search", "n4999")
    assert names(page) == ["n4999"]
    page.fill("#search", "n499")
    assert names(page)[0] == "n499" and len(names(page)) == 11
    page.fill("#search", "pool=p49")
    assert page.inner_text("#found") == "100 of 5,000"


@pytest.mark.parametrize(
    "command",
    ["plan --consolidate --repack", "plan --reschedule", "usage", "drain --waves", f"drain --outage -l {ZONE}"],
)
def test_the_page_shows_all_that_the_table_shows(show, command):
    table = run(command, EXAMPLE, "table")
    page = show(path=EXAMPLE, command=command, status=table.exit_code)
    while page.locator("#sections .more").count():
        page.locator("#sections .more").first.click()
    text = " ".join((page.text_content("header") + page.text_content("#sections")).split())
    cells = [" ".join(each.split()) for each in re.split(r"\n|   +", table.stdout) if " and " not in each]
    assert len(cells) > 20 and [each for each in cells if each not in text] == []
    assert names(page) and page.inner_text("#verdict") == ("failed" if table.exit_code else "passed")


def test_a_node_that_takes_no_pods_has_no_free_gpus(show):
    closed = node("down", gpus=4, ready="False"), node("cordoned", gpus=2, spec={"unschedulable": True})
    page = show(*closed, node("up", gpus=1), command="usage")
    assert (figures(page)["GPUs free"], figures(page)["GPUs unavailable"]) == ("1", "6")
    assert page.locator("article.down .badge").all_inner_texts() == ["Cordoned", "NotReady"]


def test_a_search_finds_and_shows_a_nodes_victims(show):
    victims = pod("low-1", 8, on="b"), pod("low-10", 8, on="a")
    page = show(node("a"), node("b"), node("c", cpu=1), *victims, *pods("high", 2, 8, priority=9), status=1)
    assert figures(page)["Pods evicted"] == "2"
    page.fill("#search", "low-1")
    assert names(page) == ["b", "a"] and page.locator(".found").first.inner_text().startswith(
        "default/low-1 (preempted"
    )


def test_a_drain_marks_its_nodes_and_lists_where_pods_go(show):
    page = show(node("a"), node("b"), pod("web", on="a"), command="drain --node a")
    assert names(page) == ["a", "b"] and page.locator("#cards .badge").all_inner_texts() == ["drained"]
    assert page.locator("#cards .pods li").all_inner_texts() == ["default/web (to b)", "default/web"]


def test_racks_show_their_gangs(show):
    answer = json.loads(run("plan --repack", RACKS, "json").stdout)
    [gang] = [each for each in answer["workloads"] if each["gang"]]
    [[level, [rack]]] = gang["domains"].items()
    page = show(path=RACKS, command="plan --repack")
    first = page.locator("#domains article").first.inner_text()
    assert page.input_value("#level") == level and rack in first and f"{gang['pods']} planned" in first
