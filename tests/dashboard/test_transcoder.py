import json
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import (
    areas,
    choose,
    downloaded,
    redrawn,
    saved,
    tick,
    type_in,
    visit,
)


def test_read_the_example(tab):
    page = visit(tab, "/transcoder?run=example-clt")
    sidebar, main = areas(page)
    charts = main.get_by_test_id("stVegaLiteChart")
    expect(main.get_by_text("features per layer")).to_be_visible()
    expect(sidebar.get_by_text("GB of memory")).to_be_visible()
    scaffold = main.get_by_test_id("stMetricValue").last
    before = scaffold.inner_text()
    main.get_by_role("slider").first.press("ArrowRight")
    expect(scaffold).not_to_have_text(before)
    for title, count in (("Scaffold and backbone", 5), ("Support codes", 3), ("Summary figure", 0)):
        with redrawn(page):
            main.get_by_role("tab", name=title).click()
        expect(charts).to_have_count(count)
    assert "Ablating groups" not in downloaded(page, "SVG").decode()  # It has another threshold.
    with redrawn(page):
        main.get_by_role("slider").first.press("ArrowLeft")
    figure = downloaded(page, "SVG").decode()
    assert "a  Gradient energy" in figure and "l  Pairwise distances" in figure
    main.get_by_role("tab", name="Features").click()
    type_in(main, "Search", "water")
    expect(main.locator(".highlighted")).to_have_count(4)
    type_in(main, "Search", "")
    choose(main, "Class", "backbone")
    visit(page)
    expect(main.get_by_role("combobox", name="Class")).to_have_value("backbone")
    tick(main, 4)
    expect(page).to_have_url(re.compile("feature="))
    with redrawn(page):
        main.get_by_role("slider").first.press("End")
    expect(main.get_by_text("The first 200 of")).to_have_count(0)


@pytest.mark.long
def test_train_and_trace(tab, tiny):
    page = visit(tab, "/transcoder")
    sidebar, main = areas(page)
    charts = main.get_by_test_id("stVegaLiteChart")
    type_in(sidebar, "Model", tiny())
    sidebar.get_by_text("More settings").click()
    for label, value in (
        ("Features", 32),
        ("Active", 9),
        ("Train tokens", 4096),
        ("Eval tokens", 1024),
    ):
        type_in(sidebar, label, str(value))
    sidebar.get_by_role("button", name="Start run").click()
    sidebar.get_by_role("button", name="Open results").click()
    expect(main.get_by_text("32 features per layer")).to_be_visible()
    main.get_by_role("tab", name="Attribution graph").click()
    main.get_by_label("Prompt", exact=True).fill("<i>good</i>")
    main.get_by_role("button", name="Trace").click()
    expect(main.get_by_text("Replacement score")).to_be_visible()
    charts.locator(".role-mark.mark-symbol path").last.click()
    expect(main.get_by_text("Promotes:").or_(main.get_by_text("Error at position"))).to_be_visible()
    exported = json.loads(saved(page, "Neuronpedia JSON").path().read_bytes())
    assert exported["metadata"]["prompt"] == "<i>good</i>"
