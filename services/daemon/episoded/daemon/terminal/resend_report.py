"""A resend's plan and result: a row for each message on stdout, and the totals on stderr."""

from collections.abc import Mapping, Sequence

from episoded.consumption.resend.sending import Result
from episoded.consumption.rules.resends import Plan, Planned
from episoded.daemon.terminal.options import Format
from episoded.daemon.terminal.output import print_rows
from episoded.daemon.terminal.progress import say

_COLUMNS = ("message_id", "episode_id", "msg_type", "filename", "destination", "note")
_MOST_AGENTS = 5


def print_plan(plan: Plan, format: Format, target: str) -> None:
    _print({"send": plan.messages, "skip": plan.skipped}, "action", format)
    if plan.messages:
        places = ", ".join(sorted({each.destination or "" for each in plan.messages}))
        say(f"Would send {len(plan.messages):,} to {places}, and skip {len(plan.skipped):,}.")
    else:
        say(f"Nothing of {target} is to be sent again.")
    say_cautions(plan)


def say_cautions(plan: Plan) -> None:
    for each in plan.listeners:
        names = ", ".join(each.agents[:_MOST_AGENTS]) + (", …" if len(each.agents) > _MOST_AGENTS else "")
        effect = f"but should ignore these: {each.ignores}" if each.ignores else "and would act again"
        say(f"{each.kind}{f' ({names})' if names else ''} also listens on {each.destination}, {effect}.")
    if plan.messages and not plan.listeners:
        say("Nobody else is known to listen there.")
    for warning in plan.warnings:
        say(f"Warning: {warning}.")


def print_result(result: Result, skipped_before: Sequence[Planned], format: Format) -> None:
    groups = {
        "sent": result.sent,
        "unknown": result.unknown,
        "not sent": result.not_sent,
        "skipped": [*result.skipped, *skipped_before],
    }
    _print(groups, "outcome", format)
    if result.error:
        say(f"Stopped: {result.error}")
    say(
        ", ".join(f"{len(items):,} {name}" for name, items in groups.items() if items or name == "sent") + "."
    )
    if result.unknown:
        say("The broker may or may not have the unknown one. The next plan will say so.")


def _print(groups: Mapping[str, Sequence[Planned]], heading: str, format: Format) -> None:
    rows = [[name, *(getattr(each, c) for c in _COLUMNS)] for name, items in groups.items() for each in items]
    if rows or format != Format.TABLE:
        print_rows([heading, *_COLUMNS], rows, format)
