"""Prints what the installed program declares, one name a line: commands, settings, schemas and Python names.

It is run as a script, because it must also work with a released program, which cannot import these tests.
With --defined-only, a module's names leave out those that it only imports.
"""

import ast
import importlib
import inspect
import os
import pkgutil
import re
import sys
import textwrap
from enum import EnumType
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic_settings import EnvSettingsSource

import episoded.schemas
from episoded.daemon.cli import app
from episoded.daemon.settings import Settings, load_settings
from episoded.schemas.errors import InputError
from episoded.schemas.profile import Profile
from episoded.schemas.records import RECORDS

TESTBED_VARIABLES = {
    "ACTIVEMQ_USE_SSL": "true",
    "ACTIVEMQ_HOST": "broker.invalid",
    "ACTIVEMQ_PORT": "1",
    "ACTIVEMQ_USER": "me",
    "ACTIVEMQ_PASSWORD": "secret",
    "ACTIVEMQ_SSL_CA_CERTS": "ca.pem",
    "ACTIVEMQ_SSL_CERT_FILE": "cert.pem",
    "ACTIVEMQ_SSL_KEY_FILE": "key.pem",
    "ACTIVEMQ_HEARTBEAT_TOPIC": "other",
}
OTHER_VARIABLES = (
    *("EPISODED_CONFIG", "EPISODED_POSTGRES_BIN", "SWF_MONITOR_URL", "SWF_API_TOKEN"),
    *("GH_TOKEN", "GITHUB_TOKEN", "GITHUB_API_URL", "GITHUB_REPOSITORY"),
)
SPECIAL_METHODS = ("__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__")


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    if isinstance(annotation, EnumType):
        return [member.value for member in annotation]
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def commands(command, path):
    yield f"command {path}"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for number, argument in enumerate(arguments, 1):
        yield f"flag {path} <argument {number}>"
        if argument.nargs == -1:
            yield f"flag {path} <argument {number}>..."
    for option in (one for one in command.params if one not in arguments):
        yield from (f"flag {path} {name}" for name in (*option.opts, *option.secondary_opts))
        kind = "format" if (path, option.name) == ("episoded export", "format") else "flag"
        for choice in choices(option.type_descriptor.annotation):
            yield f"{kind} {path} {option.opts[0]} {choice}"
        if option.envvar:
            yield f"variable {option.envvar}"
    if hasattr(command, "list_commands"):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name), f"{path} {name}")


def keys(schema, definitions=None, path=""):
    """Every key of a JSON Schema as a dotted path, and `path = value` for each value of an enumeration."""
    definitions = definitions or schema.get("$defs", {})
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        # A model may contain itself, so each definition is entered once on a path.
        yield from keys(definitions[name], definitions | {name: {}}, path)
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value}"
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from keys(choice, definitions, path)
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}".lstrip(".")
        yield from keys(inner, definitions, f"{path}.{name}".lstrip("."))
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from keys(schema[keyword], definitions, path + step)


def setting_variables(settings):
    """The variables that really reach their settings."""
    for setting in (name for name in settings if re.fullmatch(r"[\w.]+", name)):
        variable = "EPISODED_" + setting.upper().replace(".", "__")
        os.environ[variable] = "{}"
        found = EnvSettingsSource(Settings)()
        del os.environ[variable]
        for step in setting.split("."):
            found = found.get(step) if isinstance(found, dict) else None
        if found is not None:
            yield variable


def testbed_variables():
    """Those without which the settings come out differently, or are refused."""
    os.environ.update(TESTBED_VARIABLES)
    with_all = load_settings()
    for variable, value in TESTBED_VARIABLES.items():
        del os.environ[variable]
        try:
            if load_settings() != with_all:
                yield variable
        except InputError:
            yield variable
        os.environ[variable] = value


def other_variables():
    """These are read on the way to other systems, so this only looks for their names in the code."""
    code = "".join(path.read_text() for folder in episoded.__path__ for path in Path(folder).rglob("*.py"))
    return [variable for variable in OTHER_VARIABLES if f'"{variable}"' in code]


def defined_names(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (name.id for one in targets for name in ast.walk(one) if isinstance(name, ast.Name))
    yield from getattr(module, "__all__", ())


def parameters(function, path):
    """A parameter is listed with each way in which callers can rely on it: by name, by position, left out."""
    for number, one in enumerate(inspect.signature(function).parameters.values(), 1):
        if one.name in ("self", "cls"):
            continue
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"{path}({'*' if one.kind == one.VAR_POSITIONAL else '**'})"
            continue
        yield f"{path}({one.name})"
        if one.kind != one.KEYWORD_ONLY:
            yield f"{path}({one.name}) is parameter {number}"
        if one.default is not one.empty:
            yield f"{path}({one.name}) is optional"


def members(cls):
    """Methods, fields, and the attributes that methods set, including those inherited from our own classes."""
    for base in (base for base in cls.__mro__ if base.__module__.startswith("episoded.")):
        tree = ast.parse(textwrap.dedent(inspect.getsource(base)))
        yield from (
            name for name in vars(base) if name in SPECIAL_METHODS and f"def {name}(" in ast.unparse(tree)
        )
        names = {*vars(base), *inspect.get_annotations(base)} - {"model_config"}
        names |= {
            node.attr
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        }
        yield from (name for name in names if not name.startswith("_"))


def python_names(module, defined_only):
    yield module.__name__
    for name in defined_names(module) if defined_only else dir(module):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if name.startswith("_"):
            continue
        yield path
        if inspect.isclass(value):
            for member in members(value):
                yield f"{path}.{member}"
                if inspect.isfunction(method := getattr(value, member, None)) or inspect.ismethod(method):
                    yield from parameters(method, f"{path}.{member}")
        elif inspect.isfunction(inspect.unwrap(value)):
            yield from parameters(value, path)


def main():
    settings = set(keys(Settings.model_json_schema()))
    schemas = [f"episoded.schemas.{found.name}" for found in pkgutil.iter_modules(episoded.schemas.__path__)]
    lines = [
        *commands(typer.main.get_command(app), "episoded"),
        *(f"setting {name}" for name in settings),
        *(f"variable {name}" for name in (*setting_variables(settings), *testbed_variables())),
        *(f"variable {name}" for name in other_variables()),
        *(f"profile {name}" for name in keys(Profile.model_json_schema())),
        *(
            f"record {kind} {name}"
            for kind, model in RECORDS.items()
            for name in keys(model.model_json_schema())
        ),
    ]
    for name in ("episoded.recorder", "episoded.recorder.faststream", *schemas):
        module = importlib.import_module(name)
        lines += [f"python {line}" for line in python_names(module, "--defined-only" in sys.argv)]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
