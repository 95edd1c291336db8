"""The texts and numbers that an expression may have."""

import ast
import operator
import re
from itertools import islice, product

from episoded.analysis.source.code.syntax import last_name, receiver
from episoded.analysis.source.code.values import Frames, Value, Values, is_none

# Marks the part of a string that is computed at run time.
UNKNOWN_PART = "\ue000"
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-#0-9.]*[sdrfi]|\{[^{}]*\}")
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_MOST_COMBINATIONS, _DEEPEST = 8, 4


def texts(values: Values, node: ast.AST | None, frames: Frames = (), depth: int = 0) -> list[str]:
    found = (text for value in values.of(node, frames) for text in texts_of(values, value, depth))
    return list(dict.fromkeys(found))


def texts_of(values: Values, value: Value, depth: int = 0) -> list[str]:
    def joined(parts: list[ast.expr], glue: str = "") -> list[str]:
        options = [texts(values, part, value.frames, depth + 1) or [UNKNOWN_PART] for part in parts]
        few = [choices if len(choices) <= _MOST_COMBINATIONS else [UNKNOWN_PART] for choices in options]
        combined = list(islice(product(*few), _MOST_COMBINATIONS + 1))
        if len(combined) > _MOST_COMBINATIONS:
            combined = [tuple(choices[0] if len(choices) == 1 else UNKNOWN_PART for choices in few)]
        return [re.sub(f"{UNKNOWN_PART}+", UNKNOWN_PART, glue.join(row)) for row in combined]

    def filled(template: ast.expr | None) -> list[str]:
        return [mask_placeholders(text) for text in texts(values, template, value.frames, depth + 1)]

    match node := value.node:
        case ast.Constant(value=str(text)):
            return [text]
        case _ if is_none(value):
            return []
        case _ if depth > _DEEPEST:
            return [UNKNOWN_PART]
        case ast.JoinedStr():
            return joined(
                [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
            )
        case ast.BinOp(op=ast.Add() | ast.Div()):
            return joined([node.left, node.right], "/" if isinstance(node.op, ast.Div) else "")
        case ast.BinOp(op=ast.Mod()):
            return filled(node.left)
        case ast.Call() if last_name(node) == "format":
            return filled(receiver(node))
        case ast.Call() if value.external in ("pathlib.Path()", "os.path.join()"):
            return joined(node.args, "/")
    return [UNKNOWN_PART]


def mask_placeholders(template: str) -> str:
    return _PLACEHOLDER.sub(UNKNOWN_PART, template)


def exact_text(values: Values, node: ast.AST | None, frames: Frames = ()) -> str | None:
    found = texts(values, node, frames)
    return found[0] if len(found) == 1 and UNKNOWN_PART not in found[0] else None


def with_wildcards(text: str) -> str:
    return text.replace(UNKNOWN_PART, "*")


def matches_template(template: str, text: str) -> bool:
    """Whether the text contains the fixed parts of the template, in order."""
    position = 0
    for part in template.split(UNKNOWN_PART):
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True


def numbers(
    values: Values, node: ast.AST | None, frames: Frames = (), depth: int = 0
) -> list[tuple[float, ast.AST]]:
    """Each known value, with the node that states it."""
    found: list[tuple[float, ast.AST]] = []
    for value in values.of(node, frames):
        match source := value.node:
            case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e12:
                found.append((number, source))
            case ast.Constant(value=str(digits)) if digits.isdecimal():
                found.append((float(digits), source))
            case ast.BinOp() if type(source.op) in _ARITHMETIC and depth < _DEEPEST:
                sides = (
                    numbers(values, side, value.frames, depth + 1) for side in (source.left, source.right)
                )
                pairs = islice(product(*sides), _MOST_COMBINATIONS)
                found += [(_ARITHMETIC[type(source.op)](a, b), source) for (a, _), (b, _) in pairs]
    return found
