from episoded.daemon.terminal.options import ConfigFile


def command(_config: ConfigFile = None) -> None:
    """Bring the database up to this version. Every other command does so too."""
    from episoded.daemon.terminal.progress import progress_bars, say
    from episoded.daemon.wiring import with_store
    from episoded.store.migration import REVISION

    with progress_bars() as add_bar:
        with_store(lambda store: store.projector.rebuild(add_bar("rebuilding"), only_if_needed=True))
    say(f"the database is at store format {REVISION}")
