"""`POST /api/events` for the OpenAPI document. The route reads its body itself, so FastAPI cannot describe it."""

from typing import Any

from episoded.capture.http.body import MOST_BYTES, MOST_EVENTS, STALL_SECONDS, UPLOAD_SECONDS

_EVENT = {"type": "object", "description": "A bare message, an agent's record or a recorded frame."}
_EXAMPLE = '{"type": "placed", "order": 1}\n{"type": "billed", "order": 1}\n'
_COUNTS = {
    "received": "The events in the request.",
    "new": "Those that were not in the log already.",
    "unreadable": "The lines that could not be read. They are kept, and listed in the view `rejects`.",
}
_ERRORS = {
    400: "The request was cut off, or its gzip is damaged. Nothing was kept.",
    408: f"The upload paused for {STALL_SECONDS} s, or took over {UPLOAD_SECONDS} s. Nothing was kept.",
    413: f"Over {MOST_BYTES // 2**20} MiB unzipped, or over {MOST_EVENTS:,} events.",
    415: "A Content-Encoding other than gzip.",
    503: "The database is away, or too many large uploads are under way. Send the same request again.",
}


def _json(**properties: object) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"application/json": {"schema": schema}}


POST_EVENTS: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "The format is told from the bytes, whatever the Content-Type says.",
        "content": {
            "application/x-ndjson": {"schema": {"type": "string"}, "example": _EXAMPLE},
            "application/json": {"schema": {"type": "array", "items": _EVENT, "maxItems": MOST_EVENTS}},
            "application/gzip": {"schema": {"type": "string", "format": "binary"}},
        },
    },
    "responses": {
        "200": {
            "description": "All of it is committed.",
            "content": _json(
                **{name: {"type": "integer", "description": words} for name, words in _COUNTS.items()}
            ),
        },
        **{
            str(status): {"description": words, "content": _json(detail={"type": "string"})}
            for status, words in _ERRORS.items()
        },
    },
}
