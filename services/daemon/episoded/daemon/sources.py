"""Makes the sources that the settings ask for."""

from episoded.capture.live.source import Source
from episoded.capture.registry.supply import SchemaSupply
from episoded.daemon.wiring import Store
from episoded.schemas.profile import load_profile


def broker_sources(store: Store, schemas: SchemaSupply | None = None) -> list[Source]:
    # Their libraries take most of a second to load, and only a few commands need them.
    sources: list[Source] = []
    if store.settings.kafka:
        from episoded.capture.kafka.source import KafkaSource

        sources.append(KafkaSource(store.settings.kafka, store.pool, schemas))
    if store.settings.stomp:
        from episoded.capture.stomp.source import StompSource

        sources.append(StompSource(store.settings.stomp, store.pool))
    for settings in (store.settings.rabbitmq, store.settings.nats):
        if settings:
            from episoded.capture.faststream.source import FastStreamSource

            sources.append(FastStreamSource(settings, store.pool))
    return sources


def database_sources(store: Store) -> list[Source]:
    """No deadline on the bus waits for these, and the daemon is ready without them."""
    from episoded.capture.databases.monitor.source import MonitorSource
    from episoded.capture.databases.panda.source import PandaSource
    from episoded.daemon.operations.watch_list import ProjectedWatchList

    settings, sources = store.settings, list[Source]()
    watch_list = ProjectedWatchList()
    timing = settings.poll_seconds, settings.query_seconds
    if settings.monitor_url:
        sources.append(
            MonitorSource(settings.monitor_url.get_secret_value(), store.pool, watch_list, *timing)
        )
    if settings.panda_url:
        profile = load_profile(settings.profile)
        sources.append(
            PandaSource(settings.panda_url.get_secret_value(), store.pool, watch_list, profile, *timing)
        )
    return sources
