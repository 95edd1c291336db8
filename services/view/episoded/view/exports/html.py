"""One HTML file that replays an episode with no server: the lane view itself, with the episode inside."""

import base64
import gzip
import hashlib

from episoded.store.database import Connection
from episoded.view.api.lists import LISTINGS
from episoded.view.api.timeline import Part, read_part
from episoded.view.web import assets
from episoded.view.web.pages import fill_page

_FOR_CARDS = ("participants", "messages", "consumptions", "verdicts", "files", "jobs", "logs")
_ROWS_A_BLOCK = 2000


async def html_export(db: Connection, episode_id: str) -> bytes:
    """Call it inside `snapshot`, so that the parts agree with each other."""
    blocks = [_block(f"part {part}", await read_part(db, episode_id, part)) for part in Part]
    for listing in LISTINGS:
        if listing.view in _FOR_CARDS:
            key = ", position" if "position" in listing.others else ""
            cursor = await db.cursor(
                f"select to_json(v)::text as json{key} from episoded.{listing.view} v "
                f"where episode_id = $1 order by {listing.order}",
                episode_id,
            )
            while rows := await cursor.fetch(_ROWS_A_BLOCK):
                # Each block names its range of positions, so that a card unpacks only the block that it needs.
                first, last = rows[0].get("position"), rows[-1].get("position")
                span = f' data-first="{first}" data-last="{last}"' if key else ""
                array = f"[{','.join(row['json'] for row in rows)}]"
                blocks.append(_block(f"view {listing.view}", array, span))
    script, style = assets.script(), assets.style()
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<style>{style}</style><script type="module">{script}</script>'
    )
    return fill_page(head, "\n".join(blocks)).encode()


def _block(name: str, text: str, attributes: str = "") -> str:
    # Base64 ensures that no text from a message can close the script element.
    packed = base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
    return f'<script type="application/gzip" data-block="{name}"{attributes}>{packed}</script>'


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
