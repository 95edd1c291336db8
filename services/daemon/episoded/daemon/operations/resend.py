"""Planning a resend and carrying it out, for the command and for HTTP."""

from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from importlib import import_module

from episoded.consumption.resend.planning import load_plan
from episoded.consumption.resend.publishers.publisher import Connect, Publish
from episoded.consumption.resend.sending import Result, Sender, sole_resend
from episoded.consumption.rules.resends import Plan, Route
from episoded.daemon.operations.operator_actions import wait_for_views
from episoded.daemon.settings import Settings
from episoded.daemon.terminal.progress import Advance
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.store.database import Connection
from episoded.store.events import storable
from episoded.store.projector.follower import is_followed
from episoded.view.targets import Target

_BROKERS = ("kafka", "stomp", "rabbitmq", "nats")
_LONGEST_DESTINATION = 255
_BLIND_SOURCES = "select source from episoded_status.sources where state <> 'connected' and source = any($1)"


def configured_brokers(settings: Settings) -> dict[str, Connect]:
    """A publisher's library is loaded only when it connects."""
    allowed = settings.resend
    login = {"user": allowed.user, "password": allowed.password} if allowed.user else {}
    return {
        name: partial(_connect, name, own.model_copy(update=login))
        for name in _BROKERS
        if (own := getattr(settings, name)) and allowed.broker in (None, name)
    }


def _connect(name: str, settings: object) -> AbstractAsyncContextManager[Publish]:
    module = import_module(f"episoded.consumption.resend.publishers.{name}")
    connection: AbstractAsyncContextManager[Publish] = module.connect(settings)
    return connection


class Resender:
    def __init__(self, store: Store, brokers: Mapping[str, Connect] | None = None) -> None:
        self._store, self._settings = store, store.settings.resend
        self._brokers = configured_brokers(store.settings) if brokers is None else brokers

    @property
    def why_off(self) -> str | None:
        if not self._settings.enabled:
            return "resend is off; set enabled = true under [resend], or EPISODED_RESEND__ENABLED=true"
        if not self._brokers:
            tables = " or ".join(f"[{name}]" for name in _BROKERS if self._settings.broker in (None, name))
            return f"there is no broker to publish to; add {tables} to the settings"
        return None

    def sender(self, who: str, why: str) -> Sender:
        if self.why_off:
            raise InputError(self.why_off)
        return Sender(self._brokers, self._settings.rate, who, why)

    async def plan(self, target: Target, to: str | None) -> Plan:
        is_current = await wait_for_views(self._store)
        async with self._store.pool.acquire() as db:
            plan = await self._load(db, target, to)
        if not is_current:
            plan.warnings.append("the projector is behind, so some may have been consumed since")
        return plan

    async def send(
        self,
        sender: Sender,
        target: Target,
        to: str | None,
        shown: Collection[int],
        advance: Advance = lambda done, total: None,
    ) -> Result:
        """Sends the messages at the `shown` positions, less those that no longer need it."""
        async with sole_resend(self._store.pool) as db:
            if not await wait_for_views(self._store):
                raise InputError(
                    "the projector is behind, so it cannot tell what has been consumed; try again later"
                )
            plan = await self._load(db, target, to)
            sender.result.skipped = [each for each in plan.skipped if each.position in shown]
            await sender.send(db, [each for each in plan.messages if each.position in shown], advance)
        return sender.result

    async def _load(self, db: Connection, target: Target, to: str | None) -> Plan:
        if to is not None and not (
            0 < len(to) <= _LONGEST_DESTINATION and to.isprintable() and to == storable(to)
        ):
            raise InputError(
                f"a destination has 1 to {_LONGEST_DESTINATION} characters, and no control character"
            )
        route = Route(to, self._brokers.keys(), self._settings.allows, self._settings.max_messages)
        plan = await load_plan(db, target.column, target.id, route, datetime.now(UTC))
        if plan.messages and not await is_followed(self._store.pool):
            plan.warnings.append("no daemon is running, so some may have been consumed since it stopped")
        elif plan.messages and (blind := await db.fetchval(_BLIND_SOURCES, list(self._brokers))):
            plan.warnings.append(f"the {blind} source is blind, so some may have been consumed unseen")
        return plan
