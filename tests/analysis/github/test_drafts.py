import re

import pytest
from markdown_it import MarkdownIt

from episoded.analysis.github import draft_issues
from episoded.analysis.github.drafts import key_in, with_cascade
from episoded.analysis.github.redaction import hide_secrets
from episoded.schemas.findings import Analysis

FILLER = "Zz9" * 12


def first_draft(document, **changes):
    document["findings"][2] |= changes
    return draft_issues(Analysis.model_validate(document))[0]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgresql://me:p@ss/w@db:5432/x", "at postgresql://me:[hidden]@db:5432/x"),
        ("redis://:abc@cache", "redis://:[hidden]@cache"),
        ("BROKER_PASSWORD=abc next", "BROKER_PASSWORD=[hidden] next"),
        ('{"api_key": "a b", "n": 1}', '{"api_key": [hidden], "n": 1}'),
        (r'"{\"passcode\": \"a b\"}"', r'"{\"passcode\": [hidden]}"'),
        ("env['SECRET_KEY'] = 'a b'", "env['SECRET_KEY'] = [hidden]"),
        ("run --db-password abc -v", "run --db-password [hidden] -v"),
        ("{'Authorization': 'Token abc'}", "{'Authorization': 'Token [hidden]'}"),
        ("GET /x?access_token=abc&page=2", "GET /x?access_token=[hidden]&page=2"),
        (f"with ghp_{FILLER}.", "with [hidden]."),
        (f"with eyJ{FILLER}.{FILLER}.{FILLER}", "with [hidden]"),
        ("with AKIA" + "Z" * 16, "with [hidden]"),
        ("a\n-----BEGIN RSA PRIVATE" + " KEY-----\nabc\n", "a\n[hidden]"),
    ],
)
def test_credentials_are_hidden_and_their_surroundings_kept(text, shown):
    assert hide_secrets(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "the token has expired",
        "if token == other:",
        "max_tokens=5",
        "http://db:8000/users/@me",
        "task-" + FILLER,
    ],
)
def test_ordinary_evidence_is_left_alone(text):
    assert hide_secrets(text) == text


def test_a_findings_text_stays_text_and_mentions_nobody(document):
    text = "@team fixes #7 <img src=x> ![a](b)\n# Heading\n```\n<!--"
    draft = first_draft(document, description=text, suggested_fix=text, evidence=text)
    page = MarkdownIt().render(draft.body)
    prose = re.sub("<pre>.*?</pre>", "", page, flags=re.DOTALL)
    assert not re.search("@team|#7|<img|<h1", prose)
    assert prose.replace("\u200b", "").count("@team fixes #7 &lt;img") == 2
    assert page.count("<h3>") == 5


def test_evidence_that_quotes_another_issue_does_not_take_its_place(document):
    quoted = first_draft(document).body
    draft = first_draft(document, title="Another", evidence=quoted)
    assert key_in(draft.body) == draft.key != key_in(quoted)
    assert quoted in with_cascade(draft.body, "new")
