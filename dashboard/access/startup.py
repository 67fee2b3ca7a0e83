"""What the server does as it starts: it tells its owner the token, and opens their browser."""

import os
import threading
import webbrowser
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import streamlit as st

from engine.core.errors import LayerscopeError
from engine.paths import home


@asynccontextmanager
async def announced(token: str) -> AsyncIterator[None]:
    """The server's lifespan, during which its owner can find the token."""
    with ExitStack() as stack:
        print(f"  Only your account can open it. If it asks for a token: {token}")
        try:
            path = stack.enter_context(_token_file(token))
            print(f"  The token is also in {path}\n", flush=True)
        except (OSError, LayerscopeError) as error:  # The pages explain a store that is unusable.
            print(f"  The token could not be saved: {error}\n", flush=True)
        # Streamlit opens a browser for a plain script, but not for an st.App.
        if not st.get_option("server.headless"):
            threading.Thread(target=webbrowser.open, args=[_address()], daemon=True).start()
        yield


@contextmanager
def _token_file(token: str) -> Iterator[Path]:
    """A file in the store that holds the token, and that only this account can read."""
    path = home() / f"dashboard-{st.get_option('server.port')}.token"
    path.unlink(missing_ok=True)  # A server that was killed leaves its file.
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(token, file=file)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _address() -> str:
    """The dashboard's URL. It has no token, since any account can read a browser's arguments."""
    scheme = "https" if st.get_option("server.sslCertFile") else "http"
    host = st.get_option("server.address")
    if host in (None, "0.0.0.0", "::"):
        host = "localhost"
    elif ":" in host:
        host = f"[{host}]"
    path = st.get_option("server.baseUrlPath").strip("/")
    return f"{scheme}://{host}:{st.get_option('server.port')}/{path}"
