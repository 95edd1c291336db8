"""The page and its files. Every address in them is relative, so any path prefix will do."""

import hashlib
from collections.abc import Callable
from functools import partial
from urllib.parse import quote_plus

from fastapi import APIRouter, HTTPException, Request, Response

from episoded.view.api.timeline import Part
from episoded.view.web import assets

# All pages are one document, whose script picks from `static/pages.js` by the address. An id is `{id:path}`.
_PAGES = (
    "/",
    "/episodes",
    "/agents",
    "/alerts",
    "/incidents",
    "/incidents/{id:path}",
    "/find",
    "/flows",
    "/compare",
)
_FILES: dict[str, tuple[str, Callable[[], str]]] = {
    "main.js": ("text/javascript", assets.script),
    "main.css": ("text/css", assets.style),
    "icon.svg": ("image/svg+xml", partial(assets.text_of, "icon.svg")),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'self'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    methods = ["GET", "HEAD"]

    async def page(request: Request) -> Response:
        return _page(request)

    for path in _PAGES:
        router.add_api_route(path, page, methods=methods)

    @router.api_route("/episodes/{id:path}", methods=methods)
    async def episode(request: Request, id: str) -> Response:
        # With preloads, the database reads the episode while the browser loads the scripts.
        preloads = "".join(
            f'<link rel="preload" as="fetch" crossorigin href="api/timeline/{part}?episode={quote_plus(id)}">'
            for part in (Part.LANES, Part.SPANS, Part.MARKS)
        )
        return _page(request, preloads)

    @router.get("/static/{name:path}")
    async def static(request: Request, name: str) -> Response:
        if name not in _FILES:
            raise HTTPException(404, "no such file")
        media_type, read = _FILES[name]
        content = read().encode()
        headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=media_type)

    return router


def _page(request: Request, preloads: str = "") -> Response:
    root = "./"
    if "id" in request.path_params:
        # A slash in the id adds a level to the URL's path, unless the browser escaped it.
        steps = request.path_params["id"].count("/") - request.scope["raw_path"].lower().count(b"%2f")
        root = "../" * (1 + max(steps, 0))
    head = (
        f'<base href="{root}"><link rel="icon" href="static/icon.svg">{preloads}'
        '<link rel="stylesheet" href="static/main.css"><script type="module" src="static/main.js"></script>'
    )
    return Response(fill_page(head), headers=_HEADERS, media_type="text/html")


def fill_page(head: str, tail: str = "") -> str:
    before, middle, after = assets.text_of("page.html").split("<!-- slot -->")
    return before + head + middle + tail + after
