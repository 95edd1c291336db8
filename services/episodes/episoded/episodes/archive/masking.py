"""Applies to a summary the masks that were added after it was written. Pure.

Its messages are gone, so nobody can tell which words of its free text came from a field that is now masked.
All such text is withheld until the episode is brought back.
"""

from pathlib import PurePath
from typing import Any

from episoded.episodes.masking.masker import Found, Masker
from episoded.episodes.masking.names import name_masker
from episoded.episodes.profiles import Profiles

WITHHELD = "withheld, because masks were added after it was archived"
_TEXTS = ("title", "subject", "description", "evidence", "suggested_fix", "resolution_reason")
_NAMES = {
    "episode_id": "execution_id",
    "execution_id": "execution_id",
    "run_id": "run_id",
    "namespace": "namespace",
}
_ACCOUNT_REASON = 8
_END_OF_FILE_NAME = len("-0123456789ab.jsonl.gz")
_Sections = dict[str, list[dict[str, Any]]]


def mask_again(
    sections: _Sections, written_with: dict[str, list[str]] | None, profiles: Profiles
) -> _Sections:
    mask, before = profiles.masker.mask, written_with or {}
    if {*mask.fields} <= {*before.get("fields", ())} and {*mask.patterns} <= {*before.get("patterns", ())}:
        return sections
    return {name: [_masked(row, profiles) for row in rows] for name, rows in sections.items()}


def _masked(row: dict[str, Any], profiles: Profiles) -> dict[str, Any]:
    masked = row | {field: WITHHELD for field in _TEXTS if row.get(field)}
    for field in filter(row.get, _NAMES):
        masked[field] = _name(field, row[field], profiles)
    if "links" in row:
        masked["links"] = row["links"] | {"files": []}
    if row.get("execution"):
        parameters = _parameters(row["execution"]["parameters"], profiles.masker)
        masked["execution"] = row["execution"] | {"parameters": parameters}
    for stage in row.get("accounts", ()):
        stage[_ACCOUNT_REASON] = stage[_ACCOUNT_REASON] and WITHHELD
    if "file" in row and masked["episode_id"] != row["episode_id"]:
        file = PurePath(row["file"])
        masked["file"] = str(file.with_name(f"*{file.name[-_END_OF_FILE_NAME:]}"))
    return masked


def _name(field: str, name: str, profiles: Profiles) -> str:
    """The second use of an id keeps its number, as in `id~2`."""
    stem, tilde, number = name.rpartition("~")
    if field != "episode_id" or not (tilde and number.isdigit()):
        stem, tilde, number = name, "", ""
    for live in (False, True):
        stem = name_masker(profiles.in_force(live), profiles.masker).name(_NAMES[field], stem)
    return stem + tilde + number


def _parameters(parameters: object, masker: Masker) -> object:
    found: Found = {}
    masker.find(parameters, "", found)
    return masker.value(parameters, "", found)
