import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import engine
from tests.conftest import write_pairs
from tests.dashboard.conftest import (
    choose,
    type_in,
)

MARKUP = "![x](http://127.0.0.1:1/x.png) **<b>bold</b>**"


@pytest.mark.long
def test_upload_start_refresh_cancel_and_read(page, server, tiny, tmp_path, new_runs):
    sidebar = page.get_by_test_id("stSidebar")

    def start(n_rows, controls):
        type_in(sidebar, "Model", tiny())
        data = write_pairs(tmp_path / "marked.csv", n_rows, labels=("digits", f"z {MARKUP}"))
        sidebar.locator("input[type=file]").first.set_input_files(data)
        expect(sidebar.get_by_text(f"{n_rows:,} rows, 2 classes")).to_be_visible()
        sidebar.get_by_text("More settings").click()
        type_in(sidebar, "Values of k", "1 two")
        expect(sidebar.get_by_text("Check values of k")).to_be_visible()
        expect(sidebar.get_by_role("button", name="Start run")).to_be_disabled()
        type_in(sidebar, "Values of k", "1 2 4 100")
        type_in(sidebar, "Label shuffles", controls)
        sidebar.get_by_role("button", name="Start run").click()

    start(9000, "1000")
    expect(sidebar.get_by_text(re.compile("Reading activations|Fitting probes"))).to_be_visible()
    page.reload()
    expect(sidebar.get_by_role("progressbar")).to_be_visible()
    sidebar.get_by_role("button", name="Cancel").click()
    expect(sidebar.get_by_text("Cancelled")).to_be_visible()

    start(80, "20")
    sidebar.get_by_role("button", name="Open results").click()
    [run_id] = new_runs()["run_id"]
    expect(page).to_have_url(re.compile(f"/probes\\?run={run_id}"))
    page.reload()
    curve, heat_map = (page.get_by_test_id("stVegaLiteChart").nth(n) for n in (0, 1))
    expect(curve.locator(".mark-area path")).to_have_count(2)
    expect(curve.locator(".mark-line path")).to_have_count(4)
    expect(page.get_by_text("80 rows read, 0 skipped")).to_be_visible()

    heat_map.locator(".mark-text text[aria-label*='(coordinates used): 2; Layer: 2']").click()
    expect(page.get_by_text("F1 against k, layer 2")).to_be_visible()
    sql = "SELECT f1 FROM probe_fits WHERE run_id = ? AND arm = 'probe' AND layer = 2 AND k = 2"
    f1 = engine.query(sql, [run_id])["f1"][0]
    expect(page.get_by_test_id("stMetric").first).to_have_text(f"F1 at k = 2{f1:.3f}")

    listening = {c.laddr.ip for c in server[0].net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    assert not any("libtorch" in part.path for part in server[0].memory_maps())


def test_examples_outside_runs_and_errors_appear(page, tiny, pairs, tmp_path):
    expect(page.get_by_text("Example", exact=True).first).to_be_visible()
    engine.run(
        engine.ProbeConfig(model=tiny(), data=pairs, ks=[1], n_random_subsets=0, dense=False)
    )
    expect(page.get_by_test_id("stMain").get_by_text("pairs.csv").first).to_be_visible()
    page.get_by_test_id("stMain").get_by_role("button", name="Open", exact=True).first.click()
    expect(page.get_by_text("not run").first).to_be_visible()
    choose(page, "Run", "example-probe-language")
    expect(page).to_have_url(re.compile("run=example-probe-language"))
    expect(page.get_by_text("Example run")).to_be_visible()

    sidebar = page.get_by_test_id("stSidebar")
    type_in(sidebar, "Model", "/no/such/model")
    expect(sidebar.get_by_role("button", name="Start run")).to_be_disabled()
    expect(sidebar.get_by_text("Check model")).to_be_visible()
    (tmp_path / "bad.csv").write_text(f"text,label\na,x\nb,x\nc,{MARKUP}\n")
    sidebar.locator("input[type=file]").first.set_input_files(tmp_path / "bad.csv")
    expect(sidebar.get_by_text(f"Class '{MARKUP[:40]}' has only one row")).to_be_visible()


def test_a_name_that_extends_the_current_one_arrives_whole(page, server, tiny):
    sidebar = page.get_by_test_id("stSidebar")
    type_in(sidebar, "Model", tiny())
    write_pairs(Path(server[0].cwd()) / "sentiment.csv", 80)
    box = sidebar.get_by_role("textbox", name="Data", exact=True)
    expect(box).to_have_value("sentiment")
    box.select_text()
    box.press_sequentially("sentiment.csv\n")
    expect(sidebar.get_by_text("80 rows, 2 classes")).to_be_visible()
    sidebar.get_by_role("button", name="Pick").nth(1).click()
    page.get_by_role("menuitem", name="language").click()
    expect(box).to_have_value("language")
    expect(sidebar.get_by_text("rows, 5 classes")).to_be_visible()
