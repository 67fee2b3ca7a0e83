"""The pages that span runs, and runs that start from several places at once."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import engine
from tests.conftest import wait_for, write_pairs
from tests.dashboard.conftest import (
    areas,
    choose,
    downloaded,
    go_to,
    saved,
    settle,
    tick,
    type_in,
    visit,
)
from tests.engine.probes.test_tokens import treebank

HOSTILE = "=1+1 **b** <i>c</i> ![d](http://127.0.0.1:9/d) \"'; --"


@pytest.mark.long
def test_name_compare_rerun_export_delete_and_import(page, tiny, tmp_path, new_runs):
    sidebar, main = areas(page)
    data = write_pairs(tmp_path / "<u>*a*'.csv", labels=("!", HOSTILE))
    first = engine.run(engine.ProbeConfig(model=tiny(seed=1), data=data, ks=[1, 2], pool="max"))
    go_to(page, "Runs")
    type_in(main, "Search", first)
    main.get_by_label("Name", exact=True).fill(HOSTILE)
    main.get_by_role("button", name="Save name and note").click()
    wait_for(lambda: HOSTILE in engine.query("FROM annotations")["name"].tolist())
    main.get_by_role("button", name="Rerun with changes").click()
    expect(sidebar.get_by_text("80 rows, 2 classes")).to_be_visible()
    choose(sidebar, "Site", "resid_post")
    sidebar.get_by_role("button", name="Start run").click()
    wait_for(lambda: len(new_runs()) == 2)
    expect(sidebar.get_by_role("button", name="Open results")).to_be_visible()
    assert new_runs()["command"][1].replace(" --site resid_post", "") == new_runs()["command"][0]

    type_in(main, "Search", "*a*")
    tick(main, 0, 1)
    expect(main.get_by_text("These runs differ in protocol (site)")).to_be_visible()
    assert f"'{HOSTILE}".replace('"', '""') in downloaded(page, "CSV").decode()
    go_to(page, "Overview")
    expect(main.get_by_text("Not shown for this model: Lens, Frontier, Transcoder")).to_be_visible()
    choose(main, "Model", engine.load("example-clt").tables["runs"]["weights"].item()[:8])
    expect(main.get_by_text("Not shown")).to_have_count(0)
    expect(main.get_by_test_id("stVegaLiteChart").locator(".role-title-text")).to_have_count(4)

    page.goto(f"/probes?run={first}")
    main.get_by_role("button", name="Inspect and ablate").click()
    expect(main.locator(".highlighted").filter(has_text=HOSTILE).first).to_be_attached()
    expect(main.get_by_text("Mean-ablating them")).to_be_visible()
    expect(page.locator("i, u, img[src*=':9/']")).to_have_count(0)
    saved(page, "Run archive").save_as(tmp_path / "run.zip")
    go_to(page, "Runs")
    type_in(main, "Search", first)
    main.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("and its 1 follow-up(s) will be gone")).to_be_visible()
    page.get_by_role("button", name="Delete for good").click()
    wait_for(lambda: len(new_runs()) == 1)
    expect(page.get_by_role("dialog")).to_have_count(0)
    main.get_by_role("button", name="Import").click()
    page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(
        tmp_path / "run.zip"
    )
    expect(page.get_by_text("Its runs are in the list")).to_be_visible()
    expect(page.get_by_text(f"Imported {first}.")).to_be_visible()
    assert len(new_runs()) == 3


def test_the_sql_page_answers_and_refuses(tab):
    page = visit(tab, "/sql")
    main = page.get_by_test_id("stMain")
    main.get_by_role("button", name="Run query").click()
    expect(main.get_by_text("20 row(s).")).to_be_visible()
    for sql, answer in (
        ("DROP TABLE runs", "one SELECT"),
        ("SELECT '=1+1' AS \"@a\"", "1 row(s)."),
    ):
        main.get_by_label("Query", exact=True).fill(sql)
        main.get_by_role("button", name="Run query").click()
        expect(main.get_by_text(answer).last).to_be_visible()
    assert saved(page, "CSV").path().read_text().split() == ["'@a", "'=1+1"]


@pytest.mark.long
def test_two_tabs_and_a_grid_start_a_treebank_a_matrix_and_a_lens_at_once(
    page, tiny, tmp_path, new_runs
):
    np.savez(
        tmp_path / "own.npz", X=np.random.default_rng(0).normal(size=(60, 20)), y=np.arange(60) % 2
    )
    (tmp_path / "grid.toml").write_text('[lens]\nmodel = "toy"\nseed = [0, 1]\ntrain_tokens = 2048')
    other = visit(page.context.new_page(), "/")
    first, second = (tab.get_by_test_id("stSidebar") for tab in (page, other))
    type_in(first, "Model", tiny())
    first.locator("input[type=file]").first.set_input_files(treebank(tmp_path / "a.conllu"))
    expect(first.get_by_text("361 labelled words, 4 classes")).to_be_visible()
    second.get_by_text("More settings").click()
    second.locator("input[type=file]").last.set_input_files(tmp_path / "own.npz")
    expect(second.get_by_text("Your matrix is probed")).to_be_visible()
    settle(other)
    with subprocess.Popen(
        [Path(sys.executable).with_name("layerscope"), "grid", tmp_path / "grid.toml"]
    ) as shell:
        for sidebar in (first, second):
            sidebar.get_by_role("button", name="Start run").click()
        expect(first.get_by_text("Grid · grid.toml")).to_be_visible()
    wait_for(lambda: len(new_runs()) == 4)
    assert shell.returncode == 0 and new_runs()["data"].nunique() == 3

    page.goto(f"/probes?run={new_runs().set_index('data').at['a.conllu', 'run_id']}")
    main = page.get_by_test_id("stMain")
    expect(main.get_by_text("How the labels meet the tokens")).to_be_visible()
    expect(main.get_by_text("of 10 other splits")).to_be_visible()
    cells = main.get_by_test_id("stVegaLiteChart").nth(2).locator(".role-mark.mark-text text")
    cells.nth(8).click()
    expect(page.get_by_text("The charts above now show that class")).to_be_in_viewport()
    expect(main.get_by_text("F1 against k, layer 2")).to_be_visible()
    expect(main.get_by_role("combobox", name="Class")).to_have_value("VERB")
