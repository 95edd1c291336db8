"""Episodes keep the profile that they were recorded under. One with no counts hides missing messages."""

import shlex

from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.schemas.profile import load_profile

_UNCOUNTED = """
select count(*) from episoded_state.episodes
where ($2::text is null or episode_id = $2) and not archived and profile in (
    select position from episoded_state.profiles
    where body ->> 'name' = $1 and coalesce(body -> 'count', '[]') = '[]')
"""


async def find_uncounted(store: Store, episode_id: str | None = None) -> str | None:
    """Says so if the configured profile has counts that were not applied to some episodes, or to this one."""
    try:
        profile = load_profile(store.settings.profile)
    except InputError:
        return None
    if not profile.count or not await store.projector.is_permitted():
        return None
    if not (count := await store.pool.fetchval(_UNCOUNTED, profile.name, episode_id)):
        return None
    which = "this episode is" if episode_id else "1 episode is" if count == 1 else f"{count:,} episodes are"
    return (
        f"{which} judged by an earlier {profile.name} profile, which does not look for missing messages; "
        f"`episoded rebuild --profile {shlex.quote(store.settings.profile)}` judges all history by today's"
    )
