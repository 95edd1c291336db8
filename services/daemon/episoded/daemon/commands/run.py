"""`episoded run`: record an unmodified Python agent."""

import re
import shutil
from pathlib import Path
from typing import Annotated

import typer

from episoded.schemas.errors import InputError

# Everything from the command's first word on belongs to the agent.
CONTEXT = {"allow_interspersed_args": False}


def command(
    agent: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="How the agent is started.")],
    name: Annotated[str | None, typer.Option(help="The agent's name. Default: its client id.")] = None,
    namespace: Annotated[
        str | None, typer.Option(help="Its namespace. Default: its listener's `namespace` attribute.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="Its kind. Default: the profile reads it from the name.")
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="EPISODED_RECORDS_URL",
            help="Where records go: stomp://, kafka:// or http://. Default: the agent's broker.",
        ),
    ] = None,
    heartbeat: Annotated[float, typer.Option(metavar="SECONDS", help="The time between heartbeats.")] = 10.0,
) -> None:
    """Run an unmodified stomp.py, aiokafka or confluent-kafka agent, and record its sends, receipts and exit."""
    from episoded.recorder import transport_for
    from episoded.recorder.wrapper.front import run
    from episoded.recorder.wrapper.translator import Options

    if shutil.which(agent[0]) is None:
        raise InputError(
            f"{agent[0]} is not an executable program; write it as in: episoded run -- python agent.py"
        )
    if flag := _isolating_flag(agent):
        raise InputError(f"python -{flag} does not load the recorder; start the agent without -{flag}")
    if not 0.05 <= heartbeat <= 3600:
        raise InputError("--heartbeat must be between 0.05 and 3600 seconds")
    try:
        transport = transport_for(to) if to else None
    except ValueError as error:
        raise InputError(f"--to: {error}") from error
    run(agent, Options(name, namespace, kind, transport, heartbeat))


def _isolating_flag(agent: list[str]) -> str | None:
    """The interpreter's option, if any, that makes it ignore PYTHONPATH or `sitecustomize`."""
    if not re.fullmatch(r"(python|pypy)[\d.]*t?", Path(agent[0]).name):
        return None
    words = iter(agent[1:])
    for word in words:
        options = re.fullmatch(r"-([a-zA-Z]*?)(?:([cmWX])(.*))?", word, re.DOTALL)
        if options is None or word == "-":
            break
        if found := re.search("[IES]", options[1]):
            return found[0]
        if options[2] in ("c", "m"):
            break
        if options[2] and not options[3]:
            next(words, None)
    return None
