"""An idle page does nothing, and a download arrives or says why not."""

from itertools import cycle, islice

import pytest
from playwright.sync_api import expect

import engine
from engine.jobs import records
from engine.jobs.runner import attended
from engine.store import folders
from tests.dashboard.conftest import areas, saved, visit

STARTS = {"SVG": b"<svg", "PNG": b"\x89PNG", "CSV": b"", "Parquet": b"PAR1"}


@pytest.mark.long
def test_twenty_downloads_arrive_while_three_tabs_follow_a_job(tab):
    others = [visit(tab.context.new_page(), "/jobs") for _ in range(2)]
    _, main = areas(visit(tab, "/lens?run=example-lens-toy"))
    job = records.Job.new(engine.LensConfig(model="toy"))
    with attended(job):
        for page in (tab, *others):
            expect(page.get_by_role("progressbar").first).to_be_visible()
        main.get_by_test_id("stPopoverButton").first.click()
        for kind in islice(cycle(STARTS), 20):
            download = saved(tab, kind)
            content = download.path().read_bytes()
            assert len(content) > 200 and content.startswith(STARTS[kind])
        assert "toy" in download.suggested_filename
        drawings = tab.evaluate("drawings")
        tab.wait_for_function("n => drawings >= n + 3", arg=drawings)
        assert tab.request.get(download.url).body() == content  # As a slow browser would.
        job.state = "cancelled"

    expect(tab.get_by_text("Cancelled")).to_be_visible()


def test_a_page_is_drawn_again_only_when_something_changes(tab):
    tab.clock.install()
    sidebar, _ = areas(visit(tab, "/jobs"))
    job = records.Job.new(engine.LensConfig(model="toy"))
    with attended(job):
        expect(sidebar.get_by_role("progressbar")).to_be_visible()
        job.state = "cancelled"
    expect(sidebar.get_by_text("Cancelled")).to_be_visible()
    expect(tab.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    tab.evaluate("window.sent = 0; WebSocket.prototype.send = () => window.sent++; 0")
    tab.clock.run_for(10_000)
    assert tab.evaluate("sent") == 0


def test_a_download_that_fails_says_why(tab):
    run_id = engine.run(engine.LensConfig(model="toy", train_tokens=256, epochs=0))
    visit(tab, f"/runs?runs={run_id}")
    folder = folders.locate(run_id)
    moved = folder.rename(folder.parents[2] / "moved")
    try:
        tab.get_by_role("button", name="HTML report").click()
        expect(tab.get_by_role("dialog")).to_contain_text("has been removed")
    finally:
        moved.rename(folder)
