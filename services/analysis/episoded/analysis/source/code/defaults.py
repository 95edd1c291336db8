"""The defaults that code gives to command-line options, environment variables and settings."""

import ast
import re
from collections import defaultdict
from functools import cached_property

from episoded.analysis.source.code.program import Function, Program
from episoded.analysis.source.code.syntax import (
    argument,
    is_constant,
    keyword,
    last_name,
    literal_text,
    receiver,
)

_ENVIRONMENT_READS = {"os.getenv", "os.environ.get", "os.environ.setdefault", "os.environ.pop"}
_DECLARATIONS = {"pydantic.Field", "dataclasses.field", "typer.Option", "typer.Argument"}
_CONFIGURATION = re.compile("(^|_)(settings|config|conf|cfg|env|options)$", re.I)


def default_of_call(call: ast.Call, library_name: str) -> ast.expr | None:
    """What a library call gives if nothing is configured, as `x` for `os.getenv("NAME", x)`."""
    if library_name in _ENVIRONMENT_READS:
        return argument(call, 1, "default")
    if library_name in _DECLARATIONS:
        default = argument(call, 0, "default")
        return None if is_constant(default, ...) else default
    if library_name == "decouple.config":
        return keyword(call, "default")
    if last_name(call) == "get" and _CONFIGURATION.search(last_name(receiver(call) or call)):
        # For configparser the second argument is an option's name, so only a broker path is taken from it.
        second = argument(call, 1)
        is_path = (literal_text(second) or "").startswith(("/queue/", "/topic/"))
        return keyword(call, "fallback", "default") or (second if is_path else None)
    return None


def is_optional_input(library_name: str) -> bool:
    """Whether this is a value that users may leave unset, such as the left side of `os.getenv("Q") or "q"`."""
    return (
        library_name.removesuffix("()") in {*_ENVIRONMENT_READS, "getattr"}
        or ".parse_args()." in library_name
    )


def default_of_parameter(function: Function, name: str) -> ast.expr | None:
    """For a function that the project never calls: the default in its Click option, or in its signature."""
    for option in function.decorators:
        if isinstance(option, ast.Call) and last_name(option) == "option" and _option_name(option) == name:
            return keyword(option, "default")
    default = function.parameters[name]
    return None if is_constant(default, None, True, False) else default


def _option_name(option: ast.Call) -> str:
    """The attribute or parameter under which argparse and Click store an option."""
    spellings = [text for text in map(literal_text, option.args) if text]
    plain = [text for text in spellings if not text.startswith("-")]
    first = next(iter(plain + [text for text in spellings if text.startswith("--")] + spellings), "")
    return literal_text(keyword(option, "dest")) or first.lstrip("-").replace("-", "_")


class DeclaredOptions:
    """The project's argparse options and Django settings, by name."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def argument_defaults(self, name: str, parse_call: ast.AST) -> list[ast.expr]:
        """Options declared in the file that parses them come before those of other files."""
        owner = self._program.owner
        options = self._arguments.get(name, [])
        near = [option for option in options if owner[option].file is owner[parse_call].file] or options
        defaults = [keyword(option, "default") for option in near]
        given = [default for default in defaults if default and not is_constant(default, None)]
        return given if len(given) == len(defaults) else []

    def django_settings(self, name: str) -> list[ast.AST]:
        return [binding for module in self._settings_modules for binding in module.bindings.get(name, [])]

    @cached_property
    def _arguments(self) -> dict[str, list[ast.Call]]:
        found = defaultdict(list)
        for function in self._program.functions.values():
            for call in function.calls:
                if last_name(call) in ("add_argument", "add_option"):
                    found[_option_name(call)].append(call)
        return found

    @cached_property
    def _settings_modules(self) -> list[Function]:
        modules = (function for function in self._program.functions.values() if function.outer is None)
        return [module for module in modules if "settings" in module.file.relative.with_suffix("").parts]
