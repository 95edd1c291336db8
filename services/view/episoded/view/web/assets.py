"""The page's script and style, each joined from the files under `static`: one request is far quicker than thirty."""

import posixpath
import re
from functools import cache
from importlib.resources import files

_STATIC = files("episoded.view") / "static"
_FIRST_STYLES = ("base.css", "episode.css", "account.css", "cards.css")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


def text_of(name: str) -> str:
    return _STATIC.joinpath(*name.split("/")).read_text("utf-8")


@cache
def style() -> str:
    """The shared style sheets, then every one that lies in a page's folder."""
    folders = [folder for folder in _STATIC.iterdir() if folder.is_dir()]
    names = sorted(f"{folder.name}/{file.name}" for folder in folders for file in folder.iterdir())
    return "".join(text_of(name) for name in (*_FIRST_STYLES, *names) if name.endswith(".css"))


@cache
def script() -> str:
    """The modules as one script, each in a scope of its own. They may use only named imports, with no cycles."""
    done: dict[str, str] = {}

    def add(name: str) -> None:
        def link(found: re.Match[str]) -> str:
            needed = posixpath.normpath(posixpath.join(posixpath.dirname(name), found[2]))
            if needed not in done:
                add(needed)
            return f'const {found[1]} = modules["{needed}"];'

        source = _IMPORT.sub(link, text_of(name))
        names = ", ".join(found[2] for found in _EXPORT.finditer(source))
        body = _EXPORT.sub(r"\1", source)
        done[name] = f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {names} }};\n}})();\n'

    add("main.js")
    return "const modules = {};\n" + "".join(done.values())
