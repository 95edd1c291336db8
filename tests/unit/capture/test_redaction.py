"""Credentials are removed from another database's rows before they reach the log."""

import pytest

from episoded.capture.databases import rows
from episoded.capture.databases.redaction import redact


@pytest.mark.parametrize(
    "value",
    [
        "postgresql://me:hunter2@db:5432/swf",
        "amqp://me:a@b/hunter2@broker",
        "https://hunter2@example.org/repo.git",
        "https://example.org/?x=1&access_token=hunter2&y=2",
        "host=db password='a hunter2'",
        "Authorization: Token hunter2",
        "run --api-key hunter2",
        '{"client_secret": "hunter2"}',
        {"ACTIVEMQ_PASSWORD": "hunter2"},
        {"passwordForDb": "hunter2"},
        {"auth": ["me", "hunter2"]},
        [{"aws_secret_access_key": "hunter2"}],
        ["run", "--password", "hunter2"],
        "argv: ['run', '--password', 'hunter2']",
        [{"name": "DB_PASSWORD", "value": "hunter2"}],
        {"ssh_key": "hunter2"},
        {"dbPass": "hunter2"},
        {"https://me:hunter2@host": "up"},
        "https://example.org/?key=hunter2&auth=hunter2&jwt=hunter2",
        "me:hunter2@db:5432/swf",
        "curl -s -u me:hunter2 https://example.org",
        "using Token hunter2aaaaaaaaaaaaaaaaaaaa",
        "user=me pass=hunter2",
        "PGPASSWORD   = hunter2",
        r'"{\"password\": \"a hunter2\"}"',
        "Cookie: theme=dark; sessionid=hunter2",
        "https://chat.example.org/hooks/hunter2aaaaaaaaaaaaaaaaaaa",
    ],
)
def test_a_credential_is_taken_out_however_it_is_written(value):
    assert "hunter2" not in str(redact(value))


def test_what_only_resembles_a_credential_stays():
    plain = {"passes": 3, "bypass": "x", "token_file": "/a", "use_token": True, "url": "https://h:8443/a@b"}
    plain["more"] = [
        *(
            "--token-file",
            "/a",
            "--verbose",
            "eic/sw:26.07@sha256:ab",
            "sw:26.07@sha256:ab",
            "mailto:me@host",
        ),
        *("the token expired", "group.daq:swf.1.run", "second pass: done", {"name": "tries", "value": 3}),
    ]
    assert redact(plain) == plain


def test_messages_that_differ_only_in_a_credential_stay_distinct():
    first, second = (
        rows.make_row(rows.MESSAGES, {"message_id": "m", "message_content": {"token": token}})
        for token in ("hunter2", "hunter3")
    )
    assert b"hunter" not in first.body()
    assert first.columns == second.columns
    assert first.context["content_id"] != second.context["content_id"]
