import asyncio
import http.client
import os
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import streamlit as st
from playwright.sync_api import expect
from starlette.requests import HTTPConnection
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from dashboard.access import gate, startup
from dashboard.access.accounts import OwnProcesses, account_from_kernel, endpoint
from engine.core.errors import InputError
from tests.conftest import wait_for
from tests.dashboard.conftest import serving, visit

ALICE, BOB = 54321, 54322
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a socket's account")
accounts = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0,
    reason="only root on Linux can open a socket as a second account",
)


def connect_as(account, host, port):
    """A connection that belongs to `account`: a socket's owner is whoever made it."""
    own = os.geteuid()
    os.seteuid(account)
    try:
        client = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    finally:
        os.seteuid(own)
    client.settimeout(90)
    client.connect((host, port))
    return client


class Visitor:
    def __init__(self, account, address, headers=None):
        self.account = account
        self.port = urlsplit(address).port
        self.headers = headers or {}

    def request(self, path, method="GET"):
        connection = http.client.HTTPConnection("localhost", self.port)
        with connect_as(self.account, "127.0.0.1", self.port) as connection.sock:
            connection.request(method, path, headers=self.headers)
            response = connection.getresponse()
            response.body = response.read()
        return response

    def opens_websocket(self):
        url = f"ws://localhost:{self.port}/_stcore/stream"
        with connect_as(self.account, "127.0.0.1", self.port) as client:
            try:
                with connect(url, sock=client, additional_headers=self.headers):
                    return True
            except InvalidStatus as refusal:
                assert refusal.response.status_code == 403
                return False

    def is_refused(self):
        return self.request("/").status == 403 and not self.opens_websocket()


def token_file(home, address):
    return home / f"dashboard-{urlsplit(address).port}.token"


@accounts
def test_another_account_gets_nothing_without_the_token(tab, server, home):
    page = visit(tab, "/sql")
    page.get_by_role("button", name="Run query").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV", exact=True).click()
    path, content = urlsplit(download.value.url).path, download.value.path().read_bytes()
    address = server[1]
    assert content and Visitor(0, address).request(path).body == content

    alice = Visitor(ALICE, address)
    token = token_file(home, address).read_text().strip()
    assert alice.is_refused()
    for asked in (path, "/runs", "/_stcore/health", "/_stcore/metrics", "/favicon.png"):
        response = alice.request(asked)
        assert response.status == 403 and b"This dashboard is private" in response.body
        assert token.encode() not in response.body
    assert b"is private" in alice.request("/_stcore/upload_file/session/file", "PUT").body
    for wrong in ("", token[:-1], token + "0", "%C3%A9"):
        response = alice.request(f"{path}?token={wrong}")
        assert response.status == 403 and response.getheader("Set-Cookie") is None

    with connect_as(0, "127.0.0.1", alice.port) as owners:
        forwarded = {"X-Forwarded-For": f"127.0.0.1:{owners.getsockname()[1]}"}
        assert Visitor(ALICE, address, forwarded).is_refused()

    cookie = alice.request(f"/?token={token}").getheader("Set-Cookie").split(";")[0]
    alice.headers["Cookie"] = cookie
    assert alice.request(path).body == content and alice.opens_websocket()
    assert token not in cookie
    assert Visitor(BOB, address, {"Cookie": cookie}).is_refused()


def test_a_visitor_behind_a_proxy_signs_in_and_reaches_the_page_they_asked_for(
    browser, server, home
):
    address = server[1]
    with browser.new_context(extra_http_headers={"X-Forwarded-For": "192.0.2.1"}) as tab:
        page = tab.new_page()
        page.goto(f'{address}/lens?run=example-lens&"><b>="><b>')
        expect(page.locator("b")).to_have_count(0)
        page.get_by_label("Token").fill("guess")
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_role("alert")).to_contain_text("That is not the token")

        file = token_file(home, address)
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        page.get_by_label("Token").fill(file.read_text().strip())
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text("Example run")).to_be_visible()
        assert "/lens?run=example-lens" in page.url and "token" not in page.url
        (cookie,) = (c for c in tab.cookies() if c["name"].startswith("layerscope"))
        assert cookie["httpOnly"] and cookie["sameSite"] == "Lax"


@pytest.mark.long
def test_the_token_goes_when_the_server_stops_with_a_page_open(browser, home, tmp_path):
    with serving(home, tmp_path) as (process, address), browser.new_context() as context:
        visit(context.new_page(), f"{address}/jobs")
        file = token_file(home, address)
        assert file.exists()
        process.terminate()
        wait_for(lambda: not file.exists())


def test_the_owner_needs_no_cookie_and_a_page_on_another_port_cannot_act_for_them(server, home):
    address = server[1]
    port = urlsplit(address).port
    owner = Visitor(os.geteuid(), address, {"Origin": f"http://localhost:{port}"})
    assert owner.request("/").status == 200 and owner.opens_websocket()
    signed_in = owner.request(f"/?token={token_file(home, address).read_text().strip()}")
    assert signed_in.status == 303 and signed_in.getheader("Set-Cookie") is None

    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert Visitor(os.geteuid(), address, tunnel).request("/").status == 200
    for origin in ("http://localhost:9000", "null"):
        assert Visitor(os.geteuid(), address, {"Origin": origin}).is_refused()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def ends_of(accepted):
    return endpoint(*accepted.getpeername()[:2]), endpoint(*accepted.getsockname()[:2])


def awaited(coroutine):
    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop.
        return thread.submit(asyncio.run, coroutine).result()


def visitor_of(client, server):
    scope = {"type": "http", "headers": [], "client": client, "server": server}
    return awaited(gate.Gate(None, "token").visitor_of(HTTPConnection(scope)))


@accounts
@pytest.mark.parametrize(
    "listening, host",
    [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")],
)
def test_the_kernel_names_the_account(listening, host):
    with socket.socket(socket.AF_INET6 if ":" in listening else socket.AF_INET) as listener:
        try:
            listener.bind((listening, 0))
        except OSError:
            pytest.skip("needs IPv6")
        listener.listen()
        with connect_as(ALICE, host, listener.getsockname()[1]), listener.accept()[0] as accepted:
            assert account_from_kernel(*ends_of(accepted)) == ALICE


@accounts
@pytest.mark.parametrize(
    "account, expected", [(ALICE, gate.OWNER), (0, gate.OWNER), (BOB, f"account {BOB}")]
)
def test_an_ordinary_accounts_dashboard_admits_it_and_root(
    account, expected, listener, monkeypatch
):
    with connect_as(account, *listener.getsockname()) as client:
        monkeypatch.setattr(os, "geteuid", lambda: ALICE)
        assert visitor_of(client.getsockname(), listener.getsockname()) == expected


@linux
def test_a_closed_connection_is_nobodys(listener):
    client = socket.create_connection(listener.getsockname())
    with listener.accept()[0] as accepted:
        ends = ends_of(accepted)
        assert account_from_kernel(*ends) == os.geteuid()
        client.close()
        assert account_from_kernel(*ends) is None
    assert account_from_kernel(*ends) is None


@linux
def test_a_listener_on_the_clients_port_is_not_the_client(listener):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert visitor_of(other.getsockname(), listener.getsockname()) == "address 127.0.0.1"


def test_another_host_is_known_by_its_address_alone():
    assert visitor_of(("192.0.2.1", 40000), ("192.0.2.2", 8501)) == "address 192.0.2.1"


def test_without_sock_diag_the_owner_is_found_among_their_processes(listener, monkeypatch):
    def unsupported(client, server):
        raise OSError

    monkeypatch.setattr(gate, "account_from_kernel", unsupported)
    server = listener.getsockname()
    script = f"import socket, sys; held = socket.create_connection({server}); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE):
        accepted, client = listener.accept()
        assert visitor_of(client, server) == gate.OWNER
    with accepted:
        assert visitor_of(client, server) == "address 127.0.0.1"


@accounts
def test_another_accounts_process_is_not_among_them(listener):
    server = listener.getsockname()
    script = (
        f"import os, socket, sys; os.setuid({ALICE}); "
        f"held = socket.socket(); held.connect((b'127.0.0.1', {server[1]})); sys.stdin.read()"
    )
    with (
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE),
        listener.accept()[0] as accepted,
    ):
        assert not OwnProcesses().hold(*ends_of(accepted))


def test_starting_prints_the_token_and_opens_a_browser_even_without_a_store(monkeypatch, capsys):
    def unusable():
        raise InputError("Not a store.")

    async def start():
        async with startup.announced("s3cret"):
            wait_for(lambda: opened)

    opened = []
    options = {
        "server.headless": False,
        "server.address": "127.0.0.1",
        "server.port": 8502,
        "server.baseUrlPath": "",
    }
    monkeypatch.setattr(st, "get_option", options.get)
    monkeypatch.setattr(startup.webbrowser, "open", opened.append)
    monkeypatch.setattr(startup, "home", unusable)
    awaited(start())
    assert opened == ["http://127.0.0.1:8502/"]
    assert "s3cret" in capsys.readouterr().out


def test_the_entry_point_is_still_a_plain_script(app):
    assert not app.exception
    assert "Start run" in [button.label for button in app.sidebar.button]
