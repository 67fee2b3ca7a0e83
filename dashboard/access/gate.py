"""The check that every request and websocket passes before Streamlit sees it."""

import hmac
import html
import os
from pathlib import Path
from string import Template

import streamlit as st
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from dashboard.access.accounts import OwnProcesses, account_from_kernel, endpoint

OWNER = "owner"
PROXY_HEADERS = ("x-forwarded-for", "forwarded", "x-real-ip")
TOKEN_PAGE = Template(Path(__file__).with_name("token.html").read_text(encoding="utf-8"))


class Gate:
    """ASGI middleware that admits the dashboard's own account and root, and others by token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token
        self.own_processes = OwnProcesses()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            answer = self.app
        else:
            answer = await self.answer_to(HTTPConnection(scope))
        await answer(scope, receive, send)

    async def answer_to(self, request: HTTPConnection) -> ASGIApp:
        """The dashboard if the request may have it, else a sign-in or a refusal."""
        visitor = await self.visitor_of(request)
        cookie = request.cookies.get(_cookie_name(), "")
        admitted = visitor == OWNER or _same(cookie, self.cookie_for(visitor))
        if request.scope["type"] == "websocket":
            return self.app if admitted and not _from_another_site(request) else WebSocketClose()
        if _from_another_site(request):
            return PlainTextResponse("Another site's page may not use this dashboard.", 403)
        if _same(request.query_params.get("token", "").strip(), self.token):
            return self.sign_in(request, visitor)
        return self.app if admitted else _token_page(request)

    async def visitor_of(self, request: HTTPConnection) -> str:
        """OWNER, or the most that is known of another visitor: their account or their address."""
        # A proxy's socket says nothing of who is behind it. Uvicorn has also replaced the client's
        # address with the one in X-Forwarded-For, which anyone can write.
        if any(header in request.headers for header in PROXY_HEADERS) or request.client is None:
            return "proxy"
        client = endpoint(*request.client)
        server = endpoint(*request.scope["server"])
        account = None
        if client.address.is_loopback:
            try:
                account = account_from_kernel(client, server)
            except OSError:
                if await run_in_threadpool(self.own_processes.hold, client, server):
                    account = os.geteuid()
        if account is None:
            return f"address {client.address}"
        return OWNER if account in (os.geteuid(), 0) else f"account {account}"

    def cookie_for(self, visitor: str) -> str:
        """The cookie that admits one visitor.

        A browser sends a host's cookies to all of its ports, so another account's server may see
        this one. It therefore hides the token, and is void from any other account or address.
        """
        return hmac.new(self.token.encode(), visitor.encode(), "sha256").hexdigest()

    def sign_in(self, request: HTTPConnection, visitor: str) -> Response:
        """Trade the token for a cookie, and take it out of the address bar."""
        response = RedirectResponse(request.url.remove_query_params("token"), 303)
        if visitor != OWNER:
            response.set_cookie(
                _cookie_name(),
                self.cookie_for(visitor),
                httponly=True,
                samesite="lax",
                secure=request.url.is_secure,
            )
        return response


def _cookie_name() -> str:
    """Named by port, so that signing in to one dashboard does not sign out of another."""
    return f"layerscope-{st.get_option('server.port')}"


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _from_another_site(request: HTTPConnection) -> bool:
    """Whether a page from elsewhere made the request, through its reader's browser.

    Streamlit trusts every port of localhost, where any account can serve a page.
    """
    origin = request.headers.get("origin")
    if origin is None or origin in st.get_option("server.corsAllowedOrigins"):
        return False
    return origin.partition("://")[2] != request.headers.get("host")


def _token_page(request: HTTPConnection) -> Response:
    """The form that asks for the token, and then leads on to the address that was asked for."""
    kept_fields = "".join(
        f'<input type="hidden" name="{html.escape(name)}" value="{html.escape(value)}">'
        for name, value in request.query_params.multi_items()
        if name != "token"
    )
    problem = ""
    if "token" in request.query_params:
        problem = "That is not the token. Each start of the dashboard makes a new one."
    page = TOKEN_PAGE.substitute(
        kept_fields=kept_fields, problem=problem, port=st.get_option("server.port")
    )
    return HTMLResponse(page, 403, headers={"Cache-Control": "no-store"})
