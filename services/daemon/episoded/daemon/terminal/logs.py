"""Logs go to stderr: readable on a terminal, and JSON elsewhere."""

import logging
import sys

import structlog
from structlog.typing import Processor

# These log every retry at length. Our own code reports the same problem once, in one line.
_NOISY_LIBRARIES = ("aiokafka", "alembic", "asyncpg", "uvicorn", "httpx", "apprise")


def configure_logs(level: str, terminal: bool) -> None:
    stamp = structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal)
    shared: list[Processor] = [structlog.stdlib.add_log_level, stamp]
    render: list[Processor] = (
        [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
        if terminal
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(default=str)]
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    for name in _NOISY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.INFO if level == "debug" else logging.CRITICAL)
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
