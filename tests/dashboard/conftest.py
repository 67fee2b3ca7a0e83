"""One browser, server, worker and store for all of these tests. Each test has a new tab."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from streamlit.testing.v1 import AppTest

import dashboard
import engine
from engine.jobs import queue, records
from tests.conftest import wait_for, workers_of

expect.set_options(timeout=60_000)
COUNT_DRAWINGS = """
window.drawings = 0;
new MutationObserver((changes) => {
  window.drawings += changes.filter((change) => change.oldValue === "running").length;
}).observe(document, {
  subtree: true, attributeOldValue: true, attributeFilter: ["data-test-script-state"],
});
"""


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("dashboard") / "store [1]" / "a=7"
    yield path
    for worker in workers_of(path):
        worker.kill()


@pytest.fixture(autouse=True)
def home(store, monkeypatch):
    """The shared store. A test leaves its runs in it, but no jobs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERSCOPE_HOME", str(store))
        yield store
        monkeypatch.undo()
        for job in records.list_jobs():
            if job.live:
                records.cancel(job.id)
        wait_for(lambda: not any(job.live for job in records.list_jobs()))
        for job in records.list_jobs():
            job.forget()


@pytest.fixture
def new_runs():
    """new_runs() are the runs that this test has made, oldest first."""
    before = engine.query("SELECT run_id FROM runs")["run_id"].tolist()
    sql = "FROM runs WHERE NOT list_contains(?, run_id) ORDER BY created"
    return lambda: engine.query(sql, [before])


@contextmanager
def queue_held(home):
    """Jobs stay queued during the block."""
    workers = workers_of(home)
    if not workers:
        with queue.worker_lock():
            yield
        return
    workers[0].suspend()
    try:
        yield
    finally:
        workers[0].resume()


@pytest.fixture(scope="package")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("LAYERSCOPE_BROWSER") or next(
        filter(None, map(shutil.which, names)), None
    )
    if not path:
        pytest.skip("needs Chromium on PATH or in LAYERSCOPE_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def serving(store, folder):
    """`layerscope dashboard`, started outside the checkout. Yields its process and address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("layerscope"), "dashboard", "--port", str(port)]
    settings = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true", "LAYERSCOPE_HOME": str(store)}
    with psutil.Popen(command, cwd=folder, env=settings, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: any(c.status == "LISTEN" for c in process.net_connections()))
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="package")
def server(store):
    with serving(store, store.parents[1]) as started:
        yield started


@pytest.fixture
def tab(browser, server):
    """An empty tab. It must ask nothing of other hosts and show no exception."""
    size = {"width": 1280, "height": 720}
    with browser.new_context(base_url=server[1], viewport=size) as context:
        context.add_init_script(COUNT_DRAWINGS)
        context.set_default_timeout(60_000)
        asked = []
        context.on("request", lambda request: asked.append(request.url))
        page = context.new_page()
        yield page
        assert all(url.removeprefix("blob:").startswith(server[1]) for url in asked)
        expect(page.get_by_test_id("stException")).to_have_count(0)


@pytest.fixture
def page(tab):
    """A tab on the home page."""
    return visit(tab, "/")


@pytest.fixture
def app(monkeypatch):
    """The dashboard's home page, without a browser."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # AppTest replaces it.
    app = AppTest.from_file(Path(dashboard.__file__).with_name("Home.py"), default_timeout=90)
    yield app.run()
    assert not app.exception


@pytest.fixture
def drawn(monkeypatch):
    """drawn(kind, **choices) is an analysis's page at that address, without a browser."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def script(kind):
        from dashboard.views import PAGES
        from dashboard.widgets import url
        from dashboard.widgets.run_page import choose_run

        url.enter(PAGES[kind].path)
        PAGES[kind].draw(choose_run(kind))

    def draw(kind, **choices):
        page = AppTest.from_function(script, args=(kind,), default_timeout=90)
        page.query_params.update(choices)
        assert not page.run().exception
        return page

    return draw


def labelled(widgets, label):
    """The first of some of an AppTest's widgets with a label."""
    return next(widget for widget in widgets if widget.label == label)


def areas(page):
    return page.get_by_test_id("stSidebar"), page.get_by_test_id("stMain")


def visit(page, address=None):
    """Load an address, or the same one again."""
    if address:
        page.goto(address)
    else:
        page.reload()
    expect(page.get_by_role("button", name="Start run")).to_be_visible()
    settle(page)
    return page


def settle(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


@contextmanager
def redrawn(page):
    """Wait after the block until the page has answered it."""
    before = page.evaluate("drawings")
    yield
    page.wait_for_function("before => drawings > before", arg=before)
    settle(page)


def choose(scope, label, text):
    box = scope.get_by_role("combobox", name=label).first
    box.click()
    box.fill(text)
    with redrawn(box.page):
        box.press("Enter")


def box_of(scope, label):
    return scope.get_by_label(label, exact=True).and_(scope.locator("input")).first


def type_in(scope, label, text):
    box = box_of(scope, label)
    if box.input_value() != text:
        box.fill(text)
        with redrawn(box.page):
            box.press("Enter")


def go_to(page, title):
    with redrawn(page):
        page.get_by_test_id("stTopNavLink").filter(has_text=title).click()


def tick(scope, *rows):
    """Tick rows of the first table. It is drawn on a canvas, so this takes the keyboard."""
    table, keyboard = scope.get_by_test_id("stDataFrame").first, scope.page.keyboard
    expect(table.get_by_test_id(f"glide-cell-1-{max(rows)}")).to_be_attached()
    table.locator("canvas").first.focus()
    for row in range(max(rows) + 1):
        if row:
            keyboard.press("ArrowDown")
        expect(table.get_by_test_id(f"glide-cell-1-{row}")).to_have_attribute(
            "aria-selected", "true"
        )
        if row in rows:
            with redrawn(scope.page):
                keyboard.press("Shift+Space")


def saved(page, button):
    """The download that a button gives."""
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value


def downloaded(page, kind):
    """The page's first chart, as a file."""
    menus = page.get_by_test_id("stMain").get_by_test_id("stPopoverButton")
    menus.filter(has_text="Save").first.click()
    content = saved(page, kind).path().read_bytes()
    page.keyboard.press("Escape")
    return content
