import asyncio

import pytest

from episoded.daemon import service
from episoded.daemon.settings import Settings
from episoded.daemon.terminal.options import Role
from episoded.daemon.wiring import Store


class Started(Exception):
    pass


@pytest.mark.parametrize("role", [Role.VIEW, Role.NOTIFIER])
async def test_the_mcp_endpoint_runs_only_with_the_role_view(story, database_url, role):
    running = set()

    async def look(_address):
        running.update(task.get_coro().__qualname__ for task in asyncio.all_tasks())
        raise Started

    with pytest.raises(Started):
        await service.serve(
            Store(Settings(port=0), database_url, story.pool, story.projector, None), [role], look
        )
    assert ("McpEndpoint.run" in running) == (role == Role.VIEW)
