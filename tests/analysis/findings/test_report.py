import re

import pytest
from markdown_it import MarkdownIt

from episoded.analysis.findings import render_markdown, render_method, write_report
from episoded.analysis.findings.text import markdown_text
from episoded.schemas.findings import Location, SkippedFile, StepTable
from tests.support.findings import match, report_of

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AWKWARD = [
    "<script>alert(1)</script>",
    "a | b \\| c",
    "```\n# heading\n```",
    "[link](http://x) ![i](y)",
    "__init__ *a* ~~b~~ &amp;",
    '"] --> X["',
    "1. item",
    "- item",
    "---",
]


def report_with(text):
    place = Location(file=text, line=1, function=text)
    return report_of(
        match("a", title=text, description=text, evidence=(text,), locations=(place,), confirmed=text),
        match("b", caused_by=("a",), title=text, suggested_fix=text),
        entry_point=text,
        symptom=text,
        source_files=[text],
        skipped_files=[SkippedFile(path=text, reason=text)],
        steps=[StepTable(step=2, title=text, columns=[text], rows=[[text]], note=text)],
    )


def structure(markdown):
    return [
        (token.type, [child.type for child in token.children or () if not child.type.startswith("text")])
        for token in PARSER.parse(markdown)
    ]


def test_the_report_has_every_part_of_the_template_in_order():
    markdown = render_markdown(report_with("plain"))
    parts = [
        "# Workflow Analysis: `nightly-build`",
        "**Date:** 2026-04-07T12:00:00Z",
        "**Entry Point:** `plain`",
        "**Symptom:** plain",
        "## Executive Summary",
        "## Findings",
        "### 1. plain (medium — race-condition)",
        "**Priority Score:** 6",
        "#### What happened",
        "#### Evidence",
        "#### Impact",
        "Cascades to: [plain](#finding-2)",
        "#### Affected Code",
        "**Files**\n\n- `plain`",
        "**Functions**\n\n- `plain()`",
        "#### Suggested Fix",
        "## Cascade Graph\n\n```mermaid",
        "F1 --> F2",
        "## Priority Order\n\n| Priority | ID | Title | Severity | Score |",
        "| 1 | 1 | plain | medium | 6 |",
        "## Files Analyzed",
        "[nightly-build-method.md](nightly-build-method.md)",
    ]
    assert re.search(".*?".join(map(re.escape, parts)), markdown, re.DOTALL)


@pytest.mark.parametrize("text", AWKWARD)
def test_users_text_stays_text(text):
    markdown = render_markdown(report_with(text))
    assert structure(markdown) == structure(render_markdown(report_with("plain")))
    assert structure(render_method(report_with(text))) == structure(render_method(report_with("plain")))
    assert "".join(t.content for t in PARSER.parse(markdown_text(text))[1].children) == " ".join(text.split())
    graph = next(token.content for token in PARSER.parse(markdown) if token.info == "mermaid")
    for line in graph.splitlines()[1:]:
        assert re.fullmatch(r' +(F\d\["[^"<>`\[\]]*"\]|F1 --> F2)', line)


def test_characters_that_no_file_takes_are_spelled_out(tmp_path):
    for path in write_report(report_with("nul\0 half\udc80"), tmp_path):
        assert "udc80" in path.read_text()
        assert "\0" not in path.read_text()


def test_a_long_table_is_cut_and_says_so():
    table = StepTable(step=3, title="State", columns=["n"], rows=[[str(n)] for n in range(1000)])
    assert "200 of 1,000 rows" in render_method(report_of(steps=[table]))


def test_the_report_stays_short_because_tables_are_apart_and_long_lists_are_folded():
    table = StepTable(step=3, title="State", columns=["n"], rows=[[f"row {n}"] for n in range(1000)])
    markdown = render_markdown(report_of(steps=[table], source_files=[f"{n}.py" for n in range(11)]))
    assert "no findings" in markdown
    assert "row 1" not in markdown
    assert "<details><summary>11 files</summary>" in markdown


def test_a_leading_number_is_escaped_only_where_it_would_start_a_list():
    texts = ["2026-12-25", "0.2 s", "1. one", "2)", "- item"]
    assert list(map(markdown_text, texts)) == ["2026-12-25", "0.2 s", r"1\. one", r"2\)", r"\- item"]
