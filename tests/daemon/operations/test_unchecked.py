"""Traffic that the profile does not fit is reported, and traffic that it fits is not."""

import json

from episoded.capture.profiles import ALL_HISTORY, LIVE, put_in_force
from episoded.daemon.operations.doctor import examine
from episoded.daemon.operations.unchecked import find_unchecked
from episoded.daemon.settings import Settings
from episoded.daemon.terminal.doubts import describe_doubts
from episoded.schemas.profile import Profile
from tests.support.daemon import episoded
from tests.support.recordings import recording
from tests.support.story import at, event, message


async def problems(story):
    return [each.problem for each in await find_unchecked(story.pool)]


async def test_each_problem_is_told_until_the_profile_is_replaced(story):
    await story.begin()
    await story.tell(message(0, "run_imminent"), message(1, "start_run"))
    assert await problems(story) == []
    await story.tell(*(message(2 + n, "chatter") for n in range(20)))
    assert await problems(story) == ["no_rule"]
    await story.tell(*(event(30 + n, {"kind": "placed", "order": n}) for n in range(300)))
    assert await problems(story) == ["untyped", "no_episode", "no_rule"]
    assert (await find_unchecked(story.pool))[0].detail.startswith(
        "300 of the latest 322 messages have no type"
    )

    doubts = [line async for line in describe_doubts(story.pool, None)]
    assert doubts[0].startswith("Unchecked: 300 of the latest")

    fitting = {"fields": {"msg_type": "kind", "execution_id": "order"}}
    fitting["expect"] = [{"message": "placed", "consumer": "billing", "required": True}]
    await put_in_force(story.pool, Profile.model_validate(fitting), LIVE, at(400))
    await story.tell(event(401, {"kind": "placed", "order": 1000}))
    assert await problems(story) == []

    await put_in_force(story.pool, Profile(), ALL_HISTORY, at(500))
    await story.tell()
    assert "untyped" in await problems(story)


async def test_import_status_and_doctor_point_to_learn_and_keep_their_exit_codes(story, database_url):
    def import_orders(*numbers):
        frames = (json.dumps({"destination": "placed", "body": {"order": n}}) for n in numbers)
        return episoded("import", "-", url=database_url, input="\n".join(frames)).stderr

    await story.import_(recording("a"))
    assert await problems(story) == []
    # The import speaks of its own messages, though they are few among the rest.
    assert "2 of the latest 2 messages have no type" in import_orders(1, 2)
    assert await problems(story) == []

    await story.import_("\n".join(json.dumps({"body": {"order": n}}) for n in range(100)).encode())
    rows = json.loads(episoded("status", "--format=json", url=database_url).stdout)
    [row] = [row for row in rows if row["item"] == "unchecked"]
    assert (row["state"], row["healthy"], "episoded learn" in row["detail"]) == ("untyped", True, True)
    found = await examine(Settings(database_url=database_url), notify=False)
    assert [each.result for each in found if each.check == "unchecked"] == ["warning"]
