"""The words in a project's settings files, scripts and documents."""

import re
from pathlib import Path

from episoded.analysis.source.code.files import LARGEST_FILE
from episoded.schemas.text import decode_text

_DATA_FILES = {".json", ".jsonc", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".conf", ".code-workspace"}
_SCRIPTS_AND_DOCUMENTS = {
    "",
    ".sh",
    ".env",
    ".example",
    ".template",
    ".service",
    ".ps1",
    ".md",
    ".rst",
    ".txt",
}
# An entry of `setting_dependencies` names a setting without setting it.
_DECLARED_NEED = re.compile(r"""\bneeds *= *["'][^"'\n]*""")


def words_in(files: list[Path]) -> tuple[set[str], set[str]]:
    """The names in settings files, and those in settings, scripts and documents."""
    in_data: set[str] = set()
    anywhere: set[str] = set()
    for path in files:
        if path.suffix in _DATA_FILES | _SCRIPTS_AND_DOCUMENTS or "Dockerfile" in path.name:
            found = re.findall(r"\w+(?:[.-]\w+)*", _DECLARED_NEED.sub("", _text_of(path)))
            anywhere.update(found)
            in_data.update(found if path.suffix in _DATA_FILES else ())
    return in_data, anywhere


def named_in_settings(files: list[Path]) -> set[str]:
    """The names after the colon in references such as `package.module:function`, and dotted paths."""
    settings = [path for path in files if path.suffix in _DATA_FILES - {".json", ".jsonc"}]
    pattern = r"\w:([A-Za-z_][\w.]*+)|\b(\w++(?:\.\w++){2,})"
    return {"".join(found) for path in settings for found in re.findall(pattern, _text_of(path))}


def _text_of(path: Path) -> str:
    try:
        is_usable = path.is_file() and path.stat().st_size <= LARGEST_FILE
        return decode_text(path.read_bytes()) if is_usable else ""
    except OSError:
        return ""
