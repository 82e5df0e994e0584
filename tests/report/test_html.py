"""The page, in a real Chromium."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from kubestow.cli import main
from tests.lab import program
from tests.objects import group, node, pod, pods, topology

EXAMPLE = Path(__file__).parents[2] / "examples/gpu-cluster"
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

    def show(*objects, path="-", status=0):
        result = CliRunner().invoke(
            main, ["plan", str(path), "-o", "html"], json.dumps(objects), catch_exceptions=False
        )
        assert result.exit_code == status
        file.write_bytes(result.stdout_bytes)
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert events == [file.as_uri()]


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
        "Pods that wait": "1",
        "Nodes to add": "1",
        "Added cost an hour": "7.50",
        "GPUs used": "6",
        "GPUs planned": "9",
        "GPUs free": "0",
        "GPUs stranded": "5",
    }
    assert names(page) == ["big-new-1", "b", "a"]
    zones = page.locator(".zone").all()
    assert [gpus(zones[0]), gpus(zones[-1])] == [[part] * 3 + ["stranded"] for part in ("planned", "used")]
    assert zones[0].get_by_role("img", name="cpu: 0 used, 2 planned, 0 free, 30 stranded").is_visible()
    waiting = page.locator("section.bad").inner_text()
    assert "default/huge" in waiting and "needs 9 nvidia.com/gpu" in waiting and "A new node of big" in waiting

    page.keyboard.press("/")
    page.keyboard.type("HELD-1")
    assert names(page) == ["a"] and not page.locator("section.bad").count()
    page.fill("#search", "")
    page.get_by_role("button", name="New").click()
    assert names(page) == ["big-new-1"]


def test_names_and_labels_stay_text(show):
    text = "</script><!--<b id=made>$data &amp; \"'"
    page = show(node(text, labels={text: text}), pod(text), pod(f"{text}2", 99, nodeSelector={text: "x"}), status=1)
    page.get_by_text("Pods and labels").click()
    page.get_by_text(f"{text}={text}", exact=True).wait_for()
    assert names(page) == [text] and f"default/{text}2" in page.locator("section.bad").inner_text()
    assert not page.locator("#made").count()


def test_the_example_is_readable_in_light_and_dark_and_on_a_phone(show):
    page = show(path=EXAMPLE)
    brightness = "(name) => getComputedStyle(document.body)[name].match(/\\d+/g).reduce((sum, n) => sum + +n, 0) / 3"
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        assert sign * (page.evaluate(brightness, "backgroundColor") - page.evaluate(brightness, "color")) > 180
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_five_thousand_nodes_are_drawn_a_page_at_a_time_and_all_are_searched(show):
    machines = [each for i in range(5000) for each in (node(f"n{i}", f"p{i % 50}", cpu=64, gpus=8), topology(f"n{i}"))]
    page = show(*machines, *pods("train", 100, 2, gpus=3))
    assert len(names(page)) == 60 and page.locator("*").count() < 10_000 and figures(page)["GPUs planned"] == "300"
    page.get_by_role("button", name="Show more (4,940 left)").click()
    assert len(names(page)) == 180
    page.fill("#search", "n4999")
    assert names(page) == ["n4999"]
    page.fill("#search", "pool=p49")
    assert page.inner_text("#found") == "100 of 5,000"
