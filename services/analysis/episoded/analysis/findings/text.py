"""Text from users' code, logs and messages, made fit for files, Markdown and Mermaid."""

import re

# Controls, lone surrogates, line separators and the marks that reorder text on screen.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
# An underscore inside a word starts no emphasis, and identifiers are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.|@")
_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))(.)")


def visible(text: str) -> str:
    """Spell out the characters that a file, a terminal or PostgreSQL would refuse or act on."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(visible(text).split())


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def markdown_text(text: str) -> str:
    """One line that renders as itself: in a paragraph, a heading, a list item or a table cell."""
    return _BLOCK_START.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", one_line(text)))


def markdown_code(text: str) -> str:
    text = one_line(text) or " "
    fence = _fence(text, 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}text\n{visible(text)}\n{fence}"


def mermaid_label(text: str) -> str:
    return re.sub(r"[^\w .,/'-]", lambda found: f"#{ord(found[0])};", one_line(text))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
