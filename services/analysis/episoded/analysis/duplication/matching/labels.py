"""Finds step labels, also in another letter case, and tells them from the same words in a sentence."""

import re
from collections.abc import Iterable, Iterator

from episoded.analysis.duplication.reading.literals import Fragment

# So many characters on each side of a match decide whether it stands in a sentence.
_CONTEXT = 40
_WORD_BEFORE = re.compile(r"\w,? \Z")
_WORD_AFTER = re.compile(r",? [^\W\d]")
_LOWER_CASE_WORD_AFTER = re.compile(r",? [a-z]")


class Labels:
    def __init__(self, labels: Iterable[str]) -> None:
        self._exact = {" ".join(label.split()) for label in labels}
        self._by_lower_case = {label.lower(): label for label in sorted(self._exact)}
        # Longest first, so that `Publish Draft` is not also `Publish`.
        ordered = sorted(self._exact, key=lambda label: (-len(label), label))
        any_label = "|".join(r"\s++".join(map(re.escape, label.split())) for label in ordered) or "(?!)"
        self._pattern = re.compile(rf"(?<!\w)(?:{any_label})(?!\w)", re.IGNORECASE)

    def __bool__(self) -> bool:
        return bool(self._exact)

    def find(self, fragment: Fragment) -> Iterator[tuple[str, str, int]]:
        """The label as declared, its spelling here, and the offset of each hit."""
        text = fragment.text
        for found in self._pattern.finditer(text):
            before = text[max(found.start() - _CONTEXT, 0) : found.start()]
            after = text[found.end() : found.end() + _CONTEXT]
            spelling = " ".join(found[0].split())
            if before.endswith("/") and after.startswith(("/", ".")):
                continue  # A folder or a file name.
            if spelling in self._exact:
                if not _is_prose(spelling, before, after):
                    yield spelling, spelling, found.start()
            elif (label := self._by_lower_case.get(spelling.lower())) and _has_drifted(
                fragment, spelling, before, after
            ):
                yield label, spelling, found.start()


def _is_prose(label: str, before: str, after: str) -> bool:
    """ "Publish your work" is prose. In "Back to Publish" and "Open Orders is empty" the capitals mark a name."""
    if label.islower():
        return bool(_WORD_BEFORE.search(before) or _WORD_AFTER.match(after))
    if label[1:] != label[1:].lower() or not _LOWER_CASE_WORD_AFTER.match(after):
        return False
    # With words on both sides, only "the Publish tab" and the like name the step.
    return not re.match(r" (tab|step|page|stage|button|screen|view|section)\b", after)


def _has_drifted(fragment: Fragment, spelling: str, before: str, after: str) -> bool:
    """Another letter case counts only where the words stand alone, as a title or a link does."""
    if (
        _WORD_BEFORE.search(before)
        or _WORD_AFTER.match(after)
        or re.search(r"[-./=]\Z", before)
        or re.match(r"[-.]\w", after)
    ):
        return False
    # A single word in quotes is more likely an id or a constant, and one in lower case any word at all.
    return " " in spelling or not (fragment.quoted or spelling.islower())
