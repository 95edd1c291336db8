"""Chooses how a file is read, by the end of its name."""

from collections.abc import Iterator

from episoded.analysis.duplication.project.files import ProjectFile, real_path
from episoded.analysis.duplication.reading import literals
from episoded.analysis.duplication.reading.literals import Fragment
from episoded.analysis.duplication.reading.markup import template_fragments
from episoded.analysis.duplication.reading.text import Unreadable, read_text


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


PYTHON = _suffixes("py pyi pyw")
SCRIPTS = _suffixes("js mjs cjs jsx ts mts tsx")
TEMPLATES = _suffixes("html htm xhtml jinja jinja2 j2 njk twig hbs mustache erb ejs tpl tmpl")
COMPONENTS = _suffixes("vue svelte")
PROSE = _suffixes("md markdown mdx rst txt adoc")
_SETTINGS = _suffixes("yaml yml ini cfg conf")
_SYNTAXES = {
    **dict.fromkeys(SCRIPTS, literals.SCRIPT),
    **dict.fromkeys(_suffixes("c h cc cpp cxx hpp cs go java kt scala rs swift php"), literals.BRACES),
    **dict.fromkeys(_suffixes("sh bash zsh rb pl r jl toml"), literals.HASHES),
    ".sql": literals.SQL,
}
# Read when a glob asks for them, but not part of "all source files".
_DATA_SYNTAXES = dict.fromkeys(_suffixes("json css scss less"), literals.BRACES)

SOURCE = PYTHON | TEMPLATES | COMPONENTS | PROSE | _SETTINGS | frozenset(_SYNTAXES)


def is_template(file: ProjectFile) -> bool:
    return file.suffix in TEMPLATES or (file.suffix in (".txt", ".xml") and "templates" in file.parts[:-1])


def read_source(file: ProjectFile) -> str:
    if file.path.is_symlink() and not real_path(file.path).is_relative_to(file.root):
        raise Unreadable("is a link that leads out of the project root")
    return read_text(file.path)


def fragments_of(file: ProjectFile, source: str) -> Iterator[Fragment]:
    """The parts of a file in which a value counts."""
    suffix = file.suffix
    if suffix in PYTHON:
        return literals.python_literals(source)
    if is_template(file) or suffix in COMPONENTS or suffix in (".xml", ".svg"):
        return template_fragments(source)
    if suffix in _SETTINGS:
        return literals.setting_values(source)
    if syntax := _SYNTAXES.get(suffix) or _DATA_SYNTAXES.get(suffix):
        return literals.string_literals(source, syntax)
    if source.startswith("#!"):
        return literals.string_literals(source, literals.HASHES)
    return iter([Fragment(source, 1, quoted=False)])
