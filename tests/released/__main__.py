"""Writes `interface.txt` and `rows.json.gz` from the program that is installed for the given Python."""

import asyncio
import sys
import tempfile
from pathlib import Path

from episoded.store.embedded.launcher import embedded_postgres
from tests.released import interface, view_rows
from tests.support.daemon import forget_settings
from tests.support.database import create_database


async def save(python, server_url):
    lines = interface.declared(python, "--defined-only")
    lines |= await interface.served(python, create_database(server_url))
    interface.SAVED.write_text("".join(f"{line}\n" for line in sorted(lines)))
    print(f"wrote {interface.SAVED.name}, {len(lines):,} lines")

    stages = {}
    for scenario in view_rows.SCENARIOS:
        url, monitor_url = create_database(server_url), create_database(server_url)
        async for stage in scenario(python, url, monitor_url):
            stages[stage] = await view_rows.describe_views(url)
    view_rows.save(stages)
    print(f"wrote {view_rows.SAVED.name}, {view_rows.SAVED.stat().st_size:,} bytes")


if __name__ == "__main__":
    forget_settings()
    with tempfile.TemporaryDirectory() as folder, embedded_postgres(Path(folder)) as server:
        asyncio.run(save(str(Path(sys.argv[1]).absolute()), server))
