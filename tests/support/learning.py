"""Learns from recordings that are in memory."""

import io
import tomllib

from episoded.analysis.learning.draft import draft_profile
from episoded.analysis.learning.reading import StampGuesser, TrafficReader
from episoded.analysis.learning.writing import write_profile
from episoded.capture.files.recordings import read_events
from episoded.schemas.profile import Profile
from episoded.schemas.selectors import WRITTEN
from tests.support.shapes import START


def draft_text(*recordings, events=()):
    reader = TrafficReader()
    for each in recordings:
        reader.read(read_events(io.BytesIO(each), "import", START, StampGuesser()))
    reader.read(events)
    reader.end_recording()
    return write_profile(draft_profile(reader.traffic))


def as_profile(text):
    return Profile.model_validate(tomllib.loads(text), context=WRITTEN)


def learned(*recordings, events=()):
    return as_profile(draft_text(*recordings, events=events))


def rules(profile):
    """Such as "placed > billed|declined", with a star for `each`."""
    return {
        f"{each.message} > {'|'.join(sorted(each.followed_by.types))}{'*' * each.followed_by.each}"
        for each in profile.expect
        if each.followed_by
    }
