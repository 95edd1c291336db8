"""Step 6: each log line is traced to the call that wrote it."""

import ast
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from episoded.analysis.source.code.literals import UNKNOWN_PART, matches_template
from episoded.analysis.source.facts.logs.calls import LogCall
from episoded.analysis.source.facts.logs.files import LogFiles
from episoded.schemas.findings import LogPosition

# Fewer fixed characters than this would fit lines from anywhere.
_SHORTEST_TEMPLATE = 8
_WORD = re.compile(r"\w+")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_ERROR_LINE = re.compile(r"\b(ERROR|CRITICAL|FATAL|Traceback)\b")


class LogEvidence:
    def __init__(self, files: LogFiles, calls: Iterable[LogCall]) -> None:
        self.files = files
        self.written_by: dict[ast.AST, list[LogPosition]] = defaultdict(list)
        self.untraced_errors: list[LogPosition] = []
        writers: dict[str, list[LogCall]] = defaultdict(list)
        for call in calls:
            if len(call.template.replace(UNKNOWN_PART, "").strip()) >= _SHORTEST_TEMPLATE:
                writers[_comparable(call.template.partition("\n")[0])].append(call)
        index = _by_rarest_word(writers)
        for line in (line for lines in files.lines.values() for line in lines):
            text = _comparable(_unescaped(line.text))
            options = (template for word in set(_WORD.findall(text)) for template in index.get(word, ()))
            fitting = [template for template in options if matches_template(template, text)]
            if fitting:
                for call in writers[max(fitting, key=lambda template: (len(template), template))]:
                    self.written_by[call.call].append(line)
            elif _ERROR_LINE.search(line.text):
                self.untraced_errors.append(line)

    def lines_of(self, nodes: Iterable[ast.AST]) -> list[LogPosition]:
        """The latest line of each of these calls."""
        return list(dict.fromkeys(self.written_by[node][-1] for node in nodes if node in self.written_by))


def _comparable(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _unescaped(line: str) -> str:
    """JSON loggers escape quotes and accents. A long line has been cut short, so it may not parse whole."""
    is_json = line.lstrip().startswith("{")
    return _JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), line) if is_json else line


def _by_rarest_word(templates: Iterable[str]) -> dict[str, list[str]]:
    # A word next to a computed part may be only part of a word in the log line.
    whole = {
        t: [w for w in re.findall(f"[\\w{UNKNOWN_PART}]+", t) if UNKNOWN_PART not in w] for t in templates
    }
    frequency = Counter(word for found in whole.values() for word in found)
    index = defaultdict(list)
    for template, found in whole.items():
        if found:
            index[min(found, key=frequency.__getitem__)].append(template)
    return index
