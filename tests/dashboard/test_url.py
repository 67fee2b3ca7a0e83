"""Every choice is in the address."""

import re

import pytest
from playwright.sync_api import expect

from dashboard.views import PAGES
from tests.dashboard.conftest import areas, choose, go_to, labelled, redrawn, visit


def test_reload_back_a_link_and_a_return_give_the_same_view(tab):
    _, main = areas(visit(tab, "/probes?run=example-probe-language"))

    def shows(label, layer, k):
        for name, value in (("Class", label), ("k", k)):
            expect(main.get_by_role("combobox", name=name, exact=True)).to_have_value(value)
        expect(main.get_by_text(f"ROC-AUC against k, layer {layer}")).to_be_visible()

    def click_cell():
        with redrawn(tab):
            main.locator(".mark-text text[aria-label*='used): 2; Layer: 3']").click()

    choose(main, "Metric", "ROC-AUC")
    choose(main, "Class", "german")
    click_cell()
    shows("german", 3, "2")
    choose(main, "Layer", "4")
    shows("german", 4, "2")
    click_cell()
    shows("german", 3, "2")
    link = tab.url
    go_to(tab, "Lens")
    expect(tab).to_have_url(re.compile("run=.*lens"))
    tab.go_back()
    shows("german", 3, "2")
    tab.go_back()
    shows("german", 4, "2")
    tab.go_forward()
    go_to(tab, "Jobs")
    go_to(tab, "Probes")
    expect(tab).to_have_url(link)
    visit(tab)
    shows("german", 3, "2")
    choose(main, "Run", "example-probe-sentiment")
    expect(tab).to_have_url(re.compile(r"/probes\?run=example-probe-sentiment$"))


@pytest.mark.parametrize(
    ("kind", "tab"),
    [("probe", ""), ("lens", ""), ("frontier", ""), ("clt", "Features"), ("clt", "Support codes")],
)
def test_every_box_of_a_page_is_restored_from_its_address(drawn, kind, tab):
    run = {"probe": "example-probe-language"}.get(kind, f"example-{kind}")
    page = drawn(kind, run=run, tab=tab)

    def choices(page):
        boxes = [*page.selectbox, *page.radio, *page.number_input, *page.select_slider]
        return {box.label: box.value for box in boxes}

    before = choices(page)
    for box in page.selectbox:
        if box.label not in ("Run", "Earlier results") and not box.disabled:
            box.select_index(len(box.options) - 1)
    for box in page.radio:
        box.set_value("stack")
    for box in page.number_input:
        box.set_value(2.5)
    page.run()
    assert not page.exception
    assert choices(drawn(kind, **page.query_params)) == choices(page) != before


@pytest.mark.parametrize("kind", PAGES)
def test_nonsense_in_an_address_gives_the_defaults(drawn, kind):
    names = [
        "run",
        "label",
        "layer",
        "k",
        "metric",
        "budget",
        "noise",
        "threshold",
        "tab",
        "only_bits",
        "from",
        "node",
    ]
    page = drawn(kind, **dict.fromkeys(names, "nan"))
    assert "not in this store" in page.warning[0].value
    assert labelled(page.selectbox, "Run").value != "nan"


def test_a_query_is_never_shown_with_the_answer_of_another(app):
    app.switch_page("views/sql.py").run()
    app.text_area[0].set_value("SELECT 41 + 1 AS n")
    labelled(app.button, "Run query").click().run()
    app.switch_page("views/jobs.py").run()
    app.query_params.clear()
    app.switch_page("views/sql.py").run()
    assert app.text_area[0].value == "SELECT 41 + 1 AS n"
    assert app.main.dataframe[0].value["n"].item() == 42
    app.text_area[0].set_value("SELECT 2").run()
    assert not app.main.dataframe
