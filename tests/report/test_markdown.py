"""`-o markdown`, as a CommonMark parser with GitHub's tables reads it."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kubestow.cli import main
from kubestow.report.markdown import MarkdownPage
from tests.cli.parsing import parsed
from tests.cli.test_snippets import blocks

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples" / "gpu-cluster")
PAGE = "tasks/check-a-pull-request.md"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"`|\\*_~<>[]()!#@&:.-$ \n1a", "<b>", "@team", "#12", "www.example.com", "http://a.b", "&amp;", ":x:", "1."]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)


def rendered(text):
    page = MarkdownPage()
    page.heading(text)
    page.table(["A", "B"], [[text, "last"]])
    page.line(text)
    return PARSER.parse(page.document("plan", False, [text], [text]))


def bare(text):
    return re.sub(r"[`\s]|\\n", "", text)


@given(texts)
def test_users_text_stays_text(text):
    tokens, plain = rendered(text), rendered("word")
    assert [each.type for each in tokens] == [each.type for each in plain]
    for token, model in zip(tokens, plain, strict=True):
        if model.content == "word":
            assert {each.type for each in token.children} <= {"text", "code_inline"}
            assert bare("".join(each.content for each in token.children)) == bare(text)
            outside = " ".join(each.content for each in token.children if each.type == "text")
            assert not re.search(r"[@#$]|://|www\.\w|:\w+:", outside)


def test_a_long_result_is_cut_to_what_github_takes():
    page = MarkdownPage()
    page.table(["POD"], [[f"pod-{n}"] for n in range(20_000)])
    text = page.document("plan", True, [], ["careful"] * 20_000)
    assert len(text) < 65_536
    assert text.count("The rest is cut") == 2


@pytest.mark.parametrize(
    "arguments", ["plan", "plan --fail-on scale-up", "explain", "capacity --pod ml/chat", "drain --node h100-1"]
)
def test_the_heading_is_the_exit_status(arguments):
    result = CliRunner().invoke(main, [*arguments.split(), EXAMPLE, "-o", "markdown"])
    assert result.stdout.startswith(f"### kubestow {arguments.split()[0]}: {['passed', 'failed'][result.exit_code]}\n")
    assert ("`--fail-on`" in result.stdout) == ("--fail-on" in arguments)


def test_the_manuals_commands_work(monkeypatch):
    monkeypatch.chdir(ROOT)
    [command], [workflow] = blocks(PAGE, "sh"), blocks(PAGE, "yaml")
    result = CliRunner().invoke(main, command.split()[1:])
    assert (result.exit_code, "<table>" in PARSER.render(result.stdout)) == (0, True)
    step = yaml.safe_load(workflow)["jobs"]["plan"]["steps"][2]["run"]
    assert parsed(*shlex.split(step.partition(">")[0])[1:])["paths"] == ("cluster.json.gz", "manifests")
