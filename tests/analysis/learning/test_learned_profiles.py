"""A learned profile, put in force: it finds the losses, and nothing else."""

import pytest

from tests.support import shapes
from tests.support.daemon import episoded
from tests.support.learning import as_profile, learned, rules
from tests.support.recordings import recording

_FAULTS = "select episode_id, msg_type from verdicts where verdict <> 'consumed' order by 1"
_LOST_FILES = """
select m.payload ->> 'filename' from verdicts v join messages m using (position) where verdict <> 'consumed' order by 1
"""


async def test_what_healthy_runs_teach_finds_exactly_the_seven_lost_files(story, tmp_path):
    healthy, path = [recording(name) for name in ("a", "a2", "e", "g")], tmp_path / "learned.toml"
    assert "3 sure" in episoded("learn", *healthy, "-o", path).stderr
    profile = as_profile(path.read_text())
    await story.import_(*healthy, profile=profile)
    assert await story.column("select integrity from episodes") == ["intact"] * 5
    assert await story.rows("select * from alerts") == []

    await story.import_(recording("d"), profile=profile)
    lost = [name[-6:] for name in await story.column(_LOST_FILES)]
    assert lost == [f"{n:02d}.stf" for n in (5, 6, 7, 13, 14, 15, 16)]
    assert await story.open_alerts() == {
        ("unconsumed", "stf_gen", "data", 4),
        ("unconsumed", "stf_ready", "fastmon", 3),
    }


async def test_the_log_is_read_with_no_help_from_its_profile_and_no_file_is_replaced_unasked(
    story, database_url, tmp_path
):
    await story.import_(shapes.recording(shapes.play(shapes.chain, 20), shapes.on_the_envelope))
    path = tmp_path / "learned.toml"
    path.write_text("mine")
    refused = episoded("learn", "-o", path, url=database_url, check=False)
    assert (refused.returncode, "--force" in refused.stderr, path.read_text()) == (2, True, "mine")
    episoded("learn", "-o", path, "--force", url=database_url, env={"EPISODED_PROFILE": "absent.toml"})
    assert rules(as_profile(path.read_text())) == {"placed > billed|declined", "billed > shipped"}


def test_too_little_traffic_exits_with_1():
    done = episoded(
        "learn",
        "-",
        input=shapes.recording(shapes.play(shapes.chain, 2), shapes.signed).decode(),
        check=False,
    )
    assert (done.returncode, "too few episodes" in done.stderr) == (1, True)
    assert as_profile(done.stdout).fields.execution_id == ("order",)


def _pairs():
    """Every workflow with every encoding. The long form has all but one of them."""
    for workflow in shapes.WORKFLOWS:
        for encoding in shapes.ENCODINGS:
            is_quick = (workflow, encoding) == (shapes.compensating, shapes.renamed)
            yield pytest.param(workflow, encoding, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("workflow", "encoding"), list(_pairs()))
async def test_other_traffic_of_the_same_shape_alerts_for_its_one_loss(story, workflow, encoding):
    lost = shapes.WORKFLOWS[workflow]
    profile = learned(shapes.recording(shapes.play(workflow, 40, {3: lost, 11: lost}), encoding))
    later = shapes.play(workflow, 15, {105: lost}, seed=1, first=100)
    await story.import_(shapes.recording(later, encoding), profile=profile)
    assert await story.column("select count(*) from episodes") == [15]
    faults = set(await story.rows(_FAULTS))
    assert [msg_type for _, msg_type in faults] == [lost]
    assert set(await story.column("select episode_id from alerts")) == {faults.pop()[0]}
