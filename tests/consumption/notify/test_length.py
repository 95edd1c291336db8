"""Notices that are longer than a service takes."""

import pytest

from episoded.consumption.notify.destinations import Destination
from episoded.consumption.notify.routes import Route
from episoded.consumption.notify.shortening import shorten
from tests.support.webhook import Webhook

LINK = "Link: https://episoded.example.org/episodes/run-1"


@pytest.mark.parametrize(
    ("scheme", "longest", "length", "tries"),
    [("mmost", 4000, 5000, 1), ("json", 2000, 2193, 2), ("json", 1000, 2193, 3)],
    ids=["a limit that Apprise knows", "an unknown limit", "a lower one"],
)
async def test_a_notice_that_is_too_long_is_shortened_and_keeps_its_link(scheme, longest, length, tries):
    body = "\n".join(["Episode: run-1", LINK, *[f"Agent: {'a' * 92}"] * 50])[:length]
    with Webhook() as hook:
        hook.longest = longest
        destination = Destination(Route(url=hook.url(scheme, "token")), "notify[0]")
        assert await destination.send("Alert: 3 unconsumed", body, "failure") is None
    [notice] = hook.taken
    text = notice.get("message") or notice["text"]
    assert LINK in text
    assert (len(text) > longest - 200, text[-1], len(hook.tries)) == (True, "…", tries)


def test_in_very_little_room_the_link_outlasts_the_lines_before_it_and_the_title():
    title, body = shorten(
        f"Alert: `{'x' * 300}`", f"Episode: {'e' * 300}\n{LINK}", lambda *text: len("".join(text)) <= 160
    )
    assert (body, title[:9], title[-2:]) == (LINK, "Alert: `x", "…`")
    assert len(title + body) <= 160
