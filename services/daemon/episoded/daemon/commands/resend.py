from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.operator import Who, Why, login
from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


def command(
    name: Annotated[str, typer.Argument(metavar="ID", help="An alert, an incident or an episode.")],
    to: Annotated[
        str | None,
        typer.Option(metavar="DESTINATION", help="Publish here, and not where each was first sent."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Publish. Without it, only the plan is shown.")] = False,
    why: Why = "",
    who: Who = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Publish lost messages again, as they were. Exits 1 if the broker did not take them all."""
    from episoded.daemon.operations.resend import Resender
    from episoded.daemon.terminal.progress import progress_bars, say
    from episoded.daemon.terminal.resend_report import print_plan, print_result, say_cautions
    from episoded.daemon.wiring import with_views
    from episoded.view.targets import find_target

    async def resend(store: "Store") -> bool:
        resender, target = Resender(store), await find_target(store.pool, name)
        sender = resender.sender(who or login(), why) if yes else None
        plan = await resender.plan(target, to)
        if sender is None or not plan.messages:
            print_plan(plan, format, target.id)
            if plan.messages:
                say(f"Nothing was sent: {resender.why_off or 'add --yes to send these'}.")
            return False
        say_cautions(plan)
        try:
            with progress_bars() as add_bar:
                await resender.send(
                    sender, target, to, {each.position for each in plan.messages}, add_bar("resending")
                )
        finally:
            print_result(sender.result, plan.skipped, format)
        return sender.result.error is not None

    if with_views(resend):
        raise typer.Exit(1)
