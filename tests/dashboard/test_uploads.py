from playwright.sync_api import expect

import engine
from engine.jobs import deletion
from tests.conftest import wait_for, write_pairs
from tests.dashboard.conftest import (
    go_to,
)


def test_an_upload_leaves_the_store_and_the_sidebar_with_its_run(page, tiny, tmp_path, home):
    pairs = write_pairs(tmp_path / "once.csv", 60)
    sidebar = page.get_by_test_id("stSidebar")
    sidebar.locator("input[type=file]").first.set_input_files(pairs)
    expect(sidebar.get_by_text("60 rows, 2 classes")).to_be_visible()
    [upload] = wait_for(lambda: list(home.glob("uploads/*/once.csv")))
    deletion.delete(engine.run(engine.ProbeConfig(model=tiny(), data=upload, layers=[0], ks=[1])))
    go_to(page, "Runs")
    expect(sidebar.get_by_role("textbox", name="Data")).to_have_value("sentiment")
    expect(sidebar.get_by_role("button", name="Start run")).to_be_enabled()
    assert not upload.exists()
