from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.operator import Who, Why, login
from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

_IN_FORCE = """
select *, null as target from episoded.mutes
union all select null, null, muted_at, until, muted_by, reason, target from episoded.alert_mutes order by until
"""
_MUTE_EXISTS = """
select exists (select from episoded.mutes where (namespace, kind) is not distinct from ($1::text, $2::text))
"""
_NAMESPACE_EXISTS = """
select exists (select from episoded.episodes where namespace = $1)
    or exists (select from episoded.alerts where namespace = $1)
"""


def command(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="An incident, with the alerts that join it later; or an alert."),
    ] = None,
    namespace: Annotated[str | None, typer.Option(help="Only this namespace.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only this kind of alert.")] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="How long, such as 30m, 2h or 7d.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every namespace and kind.")] = False,
    lift: Annotated[bool, typer.Option("--lift", help="End that mute now.")] = False,
    why: Why = "",
    who: Who = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Hold back the notices of an incident, a namespace or a kind, for a time. With no options, list the mutes."""
    from episoded.consumption.alerts.operator_actions import Mute
    from episoded.consumption.notify.routes import ALERT_KINDS
    from episoded.daemon.operations.operator_actions import record, time_after
    from episoded.daemon.terminal.output import print_query
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_views
    from episoded.store.events import storable

    narrowed = namespace is not None or kind is not None
    if target is not None:
        if narrowed or everything:
            raise InputError("give either an id, or --namespace, --kind or --all")
        with_views(partial(_mute_target, target, _mute_duration(duration, lift), who or login(), why))
        return
    if not (narrowed or everything or lift or duration is not None):
        with_views(lambda store: print_query(store.pool, format, _IN_FORCE, empty="nothing is muted"))
        return
    if narrowed == everything or namespace == "":
        raise InputError(
            "say what to mute: an incident's id; --namespace NAME, --kind KIND or both, or else --all"
        )
    if kind is not None and kind not in ALERT_KINDS:
        raise InputError(f'no kind of alert is called "{kind}"; choose from {", ".join(ALERT_KINDS)}')
    length = _mute_duration(duration, lift)
    lift = not length
    muted_namespace = namespace and storable(namespace)
    what = f"{kind or 'all'} alerts of {muted_namespace or 'every namespace'}"

    async def mute(store: "Store") -> None:
        if lift and not await store.pool.fetchval(_MUTE_EXISTS, muted_namespace, kind):
            raise InputError(f"there is no mute of {what}; `episoded mute` lists them")
        until = await time_after(store, length)
        await record(
            store, [Mute(namespace=muted_namespace, kind=kind, until=until, who=who or login(), why=why)]
        )
        say(f"lifted the mute of {what}" if lift else f"muted {what} until {until:%Y-%m-%d %H:%M:%S} UTC")
        if muted_namespace and not lift and not await store.pool.fetchval(_NAMESPACE_EXISTS, muted_namespace):
            say(f"note: no episode has run in {muted_namespace} yet")

    with_views(mute)


async def _mute_target(name: str, length: timedelta, who: str, why: str, store: "Store") -> None:
    from episoded.daemon.operations.operator_actions import find_subjects, mute
    from episoded.daemon.terminal.progress import say

    subjects = await find_subjects(store, name)
    until = await mute(store, subjects, length, who, why)
    for each in subjects:
        say(
            f"muted {each.id} until {until:%Y-%m-%d %H:%M:%S} UTC"
            if length
            else f"lifted the mute of {each.id}"
        )


def _mute_duration(duration: str | None, lift: bool) -> timedelta:
    from episoded.schemas.values import parse_duration

    if lift == (duration is not None):
        raise InputError("give either --for TIME, such as --for 2h, or --lift")
    try:
        return timedelta() if lift or duration == "0" else parse_duration(duration)
    except ValueError as error:
        raise InputError(f"--for: {error}") from None
