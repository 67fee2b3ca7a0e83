from playwright.sync_api import expect

import engine
from engine.jobs import deletion
from tests.conftest import wait_for
from tests.dashboard.conftest import go_to


def test_an_upload_leaves_the_store_and_the_sidebar_with_its_run(page, tiny, pairs, home):
    sidebar = page.get_by_test_id("stSidebar")
    sidebar.locator("input[type=file]").first.set_input_files(pairs)
    expect(sidebar.get_by_text("80 rows, 2 classes")).to_be_visible()
    [upload] = wait_for(lambda: list(home.glob("uploads/*/pairs.csv")))
    deletion.delete(engine.run(engine.ProbeConfig(model=tiny(), data=upload, layers=[0], ks=[1])))
    go_to(page, "Runs")
    expect(sidebar.get_by_text("pairs.csv")).to_have_count(0)
    expect(sidebar.get_by_role("button", name="Start run")).to_be_enabled()
    assert not upload.exists()
