"""Telling open pages that there is something new, so that none has to poll."""

import asyncio
import secrets
from contextlib import suppress

import xxhash
from starlette.websockets import WebSocket, WebSocketDisconnect

from engine import paths
from engine.core.errors import LayerscopeError

ROUTE = "/changes"
LOOK_SECONDS = 1
_last_announcement = ""


def announce() -> None:
    """Have every open page drawn again."""
    global _last_announcement
    _last_announcement = secrets.token_hex(8)


def stamp() -> str:
    """A text that changes when a job is added or forgotten, and with each announcement."""
    jobs = []
    with suppress(LayerscopeError, OSError):  # The pages explain a store that is unusable.
        jobs = sorted(path.name for path in paths.folder("jobs").glob("*.json"))
    return xxhash.xxh3_64_hexdigest(repr([jobs, _last_announcement]).encode())


async def tell_of_change(socket: WebSocket) -> None:
    """Stay silent while the stamp is the one that a page was drawn with, then send the new one."""
    await socket.accept()
    while await asyncio.to_thread(stamp) == socket.query_params.get("stamp"):
        with suppress(TimeoutError):
            await asyncio.wait_for(socket.receive(), LOOK_SECONDS)
            return  # The page has gone.
    with suppress(WebSocketDisconnect):
        await socket.send_text("changed")
        await socket.close()
