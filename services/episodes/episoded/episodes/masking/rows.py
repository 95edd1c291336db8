"""Masks the free text and the parameters that were read from another database's row. Pure."""

from episoded.episodes.decoding.monitor_rows import Execution, LogLine
from episoded.episodes.decoding.panda_rows import Job, Task
from episoded.episodes.masking.masker import Found, Masker


def mask_content(content: object, masker: Masker) -> object:
    if not masker:
        return content
    if isinstance(content, Execution):
        found: Found = {}
        masker.find(content.parameters, "", found)
        return content._replace(parameters=masker.value(content.parameters, "", found))
    if isinstance(content, LogLine) and content.message:
        return content._replace(message=masker.text(content.message))
    if isinstance(content, Task | Job) and content.error:
        return content._replace(error=masker.text(content.error))
    return content
