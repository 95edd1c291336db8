"""The page and its files. Every address in them is relative, so any path prefix will do."""

import hashlib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from urllib.parse import quote_plus

from fastapi import APIRouter, HTTPException, Request, Response

from episoded.view.timeline import Part

STATIC = files("episoded.view") / "static"
STYLES = ("base.css", "episode.css", "cards.css")
_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'self'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@cache
def static_files() -> dict[str, Traversable]:
    """By their paths under `static`."""

    def walk(folder: Traversable, prefix: str) -> dict[str, Traversable]:
        found: dict[str, Traversable] = {}
        for entry in folder.iterdir():
            found |= walk(entry, f"{prefix}{entry.name}/") if entry.is_dir() else {prefix + entry.name: entry}
        return found

    return walk(STATIC, "")


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    methods = ["GET", "HEAD"]

    @router.api_route("/", methods=methods)
    @router.api_route("/alerts", methods=methods)
    @router.api_route("/episodes", methods=methods)
    async def listing() -> Response:
        return _page("./")

    @router.api_route("/episodes/{id:path}", methods=methods)
    async def episode(request: Request, id: str) -> Response:
        # A slash in the id is a step of the path only where the browser did not escape it.
        steps = id.count("/") - request.scope["raw_path"].lower().count(b"%2f")
        # The database can read the episode while the browser loads the scripts.
        early = "".join(
            f'<link rel="preload" as="fetch" crossorigin href="api/timeline/{part}?episode={quote_plus(id)}">'
            for part in (Part.LANES, Part.SPANS, Part.MARKS)
        )
        return _page("../" * (1 + max(steps, 0)), early)

    @router.get("/static/{name:path}")
    async def static(request: Request, name: str) -> Response:
        media_type = _TYPES.get(name.rpartition(".")[2])
        if name not in static_files() or not media_type:
            raise HTTPException(404, "no such file")
        content = static_files()[name].read_bytes()
        headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=media_type)

    return router


def _page(root: str, early: str = "") -> Response:
    # Named at once, the modules load side by side rather than one import after another.
    modules = "".join(
        f'<link rel="modulepreload" href="static/{name}">' for name in static_files() if name.endswith(".js")
    )
    styles = "".join(f'<link rel="stylesheet" href="static/{name}">' for name in STYLES)
    head = (
        f'<base href="{root}"><link rel="icon" href="static/icon.svg">{early}{styles}{modules}'
        '<script type="module" src="static/main.js"></script>'
    )
    return Response(fill_page(head), headers=_HEADERS, media_type="text/html")


def fill_page(head: str, tail: str = "") -> str:
    before, middle, after = (STATIC / "page.html").read_text("utf-8").split("<!-- slot -->")
    return before + head + middle + tail + after
