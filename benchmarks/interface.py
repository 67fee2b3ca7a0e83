"""How long the command line and the dashboard keep a user waiting."""

import shutil
import socket
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.measure import Inputs, row, timed
from dashboard.navigation import VIEWS

COMMAND = str(Path(sys.executable).with_name("layerscope"))


def response_times(_: Inputs) -> None:
    for arguments in (["--help"], ["sql", "FROM runs"]):
        call = partial(subprocess.run, [COMMAND, *arguments], check=True, capture_output=True)
        row(f"`layerscope {arguments[0]}`", timed(call, repeats=5).seconds)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [COMMAND, "dashboard", "--port", str(port)]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as server,
        sync_playwright() as driver,
    ):
        try:
            time.sleep(4)
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{port}")
            for view in VIEWS.values():
                seconds = statistics.median([_visit(page, view.title) for _ in range(6)][1:])
                row(f"{view.title} page, warm", seconds, remark="from the click to its charts")
        finally:
            server.kill()


def _visit(page: Page, title: str) -> float:
    links = page.get_by_test_id("stTopNavLink")
    links.filter(has_text="Home").click()
    page.get_by_text("Recent runs").wait_for()
    page.wait_for_timeout(700)
    started = time.perf_counter()
    links.filter(has_text=title).click()
    page.wait_for_function(
        """() => {
            const charts = [...document.querySelectorAll('[data-testid=stVegaLiteChart]')];
            return document.body.textContent.includes('Repeat this run')
                && charts.length > 1 && charts.every(chart => chart.querySelector('svg.marks'));
        }"""
    )
    return time.perf_counter() - started
