"""How long the command line and the dashboard keep a user waiting, with a large store."""

import json
import shutil
import socket
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

from benchmarks.measure import Inputs, row, timed
from engine import paths
from engine.store import database, folders

COMMAND = str(Path(sys.executable).with_name("layerscope"))
RUNS = 1000
PAGES = {
    "Home": ("Recent runs", 0),
    "Probes": ("Repeat this run", 2),
    "Lens": ("Repeat this run", 1),
    "Frontier": ("Repeat this run", 5),
    "Transcoder": ("Repeat this run", 3),
    "Overview": ("Dashed lines are controls", 1),
    "Runs": ("Tick one to work with it", 0),
    "Jobs": ("Running and queued", 0),
    "SQL": ("One SELECT", 0),
}
TABS = {
    "Scaffold and backbone": ("on the dashed line", 5),
    "Features": ("Suppresses:", 0),
    "Support codes": ("A dot is a sampled pair", 3),
    "Summary figure": ("With the frontier run", 0),
}


def response_times(_: Inputs) -> None:
    _fill_store()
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
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
                viewport={"width": 1280, "height": 720}
            )
            page.goto(f"http://127.0.0.1:{port}")
            for title, (words, charts) in PAGES.items():
                visits = [_visit(page, title, words, charts) for _ in range(6)]
                row(
                    f"{title} page, warm",
                    statistics.median(visits[1:]),
                    remark=f"{visits[0]:.1f} s at first",
                )
            page.goto(f"http://127.0.0.1:{port}/transcoder")
            tabs = {
                name: [_switch(page, name, *end) for _ in range(3)][-1]
                for name, end in TABS.items()
            }
            slowest = max(tabs, key=tabs.__getitem__)
            row("The slowest Transcoder tab, warm", tabs[slowest], remark=slowest)
        finally:
            server.kill()


def _fill_store() -> None:
    """Copies of the examples, and then a transcoder of six times the features of theirs."""
    import pandas as pd

    kinds = ("probe-language", "probe-sentiment", "lens", "lens-toy", "frontier")
    for n in range(RUNS - 1):
        _copy(f"example-{kinds[n % len(kinds)]}", f"copy-{n}")
    large = _copy("example-clt", "large")
    for name in ("clt_features", "clt_portraits"):
        table = pd.read_parquet(large / "tables" / f"{name}.parquet")
        parts = [table.assign(feature=6 * table["feature"] + n) for n in range(6)]
        pd.concat(parts).to_parquet(large / "tables" / f"{name}.parquet", index=False)
    database.commit_waiting()


def _copy(example: str, run_id: str) -> Path:
    folder = shutil.copytree(paths.BUNDLED / "examples" / example, paths.folder("inbox") / run_id)
    manifest = folders.read_manifest(folder) | {"run_id": run_id, "example": False}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def _visit(page: Page, title: str, words: str, charts: int) -> float:
    links = page.get_by_test_id("stTopNavLink")
    links.filter(has_text="SQL" if title == "Home" else "Home").click()
    return _until(page, links.filter(has_text=title), words, charts)


def _switch(page: Page, name: str, words: str, charts: int) -> float:
    page.get_by_role("tab", name="Quality").click()
    return _until(page, page.get_by_role("tab", name=name), words, charts)


def _until(page: Page, target: Locator, words: str, charts: int) -> float:
    """From a click until these words are shown, and this many charts are drawn."""
    page.wait_for_timeout(1200)
    started = time.perf_counter()
    target.click()
    page.wait_for_function(
        """([words, charts]) => document.body.textContent.includes(words) &&
            document.querySelectorAll('.stVegaLiteChart svg.marks').length >= charts""",
        arg=[words, charts],
    )
    return time.perf_counter() - started
