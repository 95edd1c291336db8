"""One module for each command: it defines `command`, or a Typer `app` of subcommands."""
