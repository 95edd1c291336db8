"""Sending to one Apprise URL, without ever showing it."""

import asyncio
import hashlib
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from urllib.parse import unquote

from episoded.consumption.notify import wording
from episoded.consumption.notify.routes import Route
from episoded.consumption.notify.shortening import cut_title, shorten
from episoded.schemas.errors import InputError

# These services show text as it is. Any other may interpret markup in it, as Mattermost does.
_VERBATIM = frozenset({"NotifyJSON", "NotifyForm", "NotifyXML", "NotifyEmail", "NotifySyslog"})
# These log whole URLs, and a webhook's path is its secret.
_LOGGERS_THAT_LEAK_URLS = ("apprise", "urllib3", "requests_oauthlib", "oauthlib")
# Apprise does not know the limit behind a plain webhook, so a long notice that is refused is tried at these lengths.
_COMMON_LIMITS = (2_000, 1_000)
_REFUSED_AS_INVALID = re.compile(r"error=(400|413|422)\b")
# For what a service puts around the title and between it and the body.
_MARGIN = 16


class Destination:
    """One URL, and the routes that lead to it."""

    def __init__(self, route: Route, place: str) -> None:
        # Apprise is slow to load, and most installations and commands never need it.
        import apprise

        for name in _LOGGERS_THAT_LEAK_URLS:
            logging.getLogger(name).addHandler(logging.NullHandler())
            logging.getLogger(name).propagate = False
        url = route.url.get_secret_value().strip()
        self.name, self.routes = route.name or place, [route]
        self.key = hashlib.sha256(url.encode()).hexdigest()[:16]
        pieces = {each for piece in re.split(r"[:/?&=@#,]", url)[1:] for each in (piece, unquote(piece))}
        self._secrets = sorted((piece for piece in pieces if len(piece) > 3), key=len, reverse=True)
        # With a timeout, Apprise would send from a shared pool of threads, which one hung URL can fill.
        asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        try:
            service = apprise.Apprise.instantiate(url, asset=asset)
        except ValueError:
            service = None
        if service is None:
            raise InputError(
                f"{place}.url is not a URL that Apprise can use; "
                "for a plain webhook write json://HOST/PATH or jsons://HOST/PATH, and see docs/alerts.md"
            )
        self._apprise = apprise.Apprise(service, asset=asset)
        self._service = service
        kind = type(service).__name__
        self.quote: wording.Quote = wording.as_code
        if kind in _VERBATIM:
            self.quote = wording.plain
        elif kind == "NotifySlack" or service.resolve_format(apprise.NotifyFormat.TEXT) != "text":
            self.quote = wording.without_mentions  # Apprise escapes these itself

    def accepts(self, namespace: str | None, kind: str) -> bool:
        return any(route.accepts(namespace, kind) for route in self.routes)

    def folds(self, namespace: str | None, kind: str) -> bool:
        """Whether it takes such an alert, and an incident may stand for it."""
        taking = [route for route in self.routes if route.accepts(namespace, kind)]
        return bool(taking) and not any(route.every_alert for route in taking)

    @property
    def wants_summaries(self) -> bool:
        return any(route.summaries for route in self.routes)

    def accepts_summary(self, namespace: str | None) -> bool:
        return any(route.summaries and route.covers(namespace) for route in self.routes)

    def send(self, title: str, body: str, notify_type: str) -> asyncio.Future[str | None]:
        """Gives the cause of a failure, or None. Each send has a thread that cannot hold up the exit."""
        outcome: Future[str | None] = Future()
        outcome.set_running_or_notify_cancel()
        threading.Thread(
            target=lambda: outcome.set_result(self._send(title, body, notify_type)), daemon=True
        ).start()
        return asyncio.wrap_future(outcome)

    def _send(self, title: str, body: str, notify_type: str) -> str | None:
        notice = self._shortened(title, body)
        cause = self._try(*notice, notify_type)
        for limit in _COMMON_LIMITS:
            if cause and _REFUSED_AS_INVALID.search(cause) and len("".join(notice)) + _MARGIN > limit:
                notice = self._shortened(title, body, limit)
                cause = self._try(*notice, notify_type)
        return cause

    def _shortened(self, title: str, body: str, limit: int | None = None) -> tuple[str, str]:
        """Within the service's own limits, or with title and body together within `limit`."""
        from apprise import NotifyFormat
        from apprise.conversion import convert_between

        service = self._service
        if service.overflow_mode == "split" and not limit:
            return title, body  # the URL asks for several messages instead
        counts_title = limit or service.title_maxlen <= 0 or service.overflow_amalgamate_title
        room = min(limit or service.body_maxlen, service.body_maxlen) - _MARGIN
        markup = service.resolve_format(NotifyFormat.TEXT)

        def fits(title: str, body: str) -> bool:
            text = f"{title}\n{body}" if counts_title else body
            sent = convert_between(NotifyFormat.TEXT, markup, text)  # type: ignore[no-untyped-call]
            return len(sent) <= room

        has_own_limit = service.title_maxlen > 0 and type(service).__name__ not in _VERBATIM
        return shorten(cut_title(title, service.title_maxlen) if has_own_limit else title, body, fits)

    def _try(self, title: str, body: str, notify_type: str) -> str | None:
        try:
            with self._apprise.notify(body, title, notify_type, body_format="text") as result:
                if result:
                    return None
                cause = " ".join(dict.fromkeys(entry.message for entry in result.logs()))
        except Exception as error:
            return f"Apprise raised {type(error).__name__}"
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return wording.plain(cause) or "the service did not take it"


def destinations(routes: Sequence[Route]) -> list[Destination]:
    """Routes with one URL are one destination, so that it is notified of an alert once."""
    found: dict[str, Destination] = {}
    for index, route in enumerate(routes):
        new = Destination(route, f"notify[{index}]")
        if (known := found.setdefault(new.key, new)) is not new:
            known.routes.append(route)
    return list(found.values())
