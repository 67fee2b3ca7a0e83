import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import (
    areas,
    choose,
    type_in,
    visit,
)


@pytest.mark.long
def test_run_a_frontier_set_a_budget_and_recover_a_prompt(tab, tiny):
    page = visit(tab, "/frontier?run=example-frontier")
    sidebar, main = areas(page)
    expect(main.get_by_text("This shows no release to be safe")).to_be_visible()
    expect(main.get_by_test_id("stVegaLiteChart")).to_have_count(6)  # With a stored inversion.
    expect(main.get_by_text("crossover, k ≈")).to_be_visible()

    type_in(sidebar, "Model", tiny())
    sidebar.get_by_text("More settings").click()
    type_in(sidebar, "Values of k", "4 16")
    sidebar.get_by_role("button", name="Start run").click()
    sidebar.get_by_role("button", name="Open results").click()
    expect(main.get_by_text("each against all 300 tokens")).to_be_visible()
    type_in(main, "Budget: KL below", "99")
    expect(main.get_by_text("Within KL 99, the hardest release")).to_be_visible()
    marks = (
        main.get_by_test_id("stVegaLiteChart")
        .first.locator(".role-mark.mark-symbol")
        .nth(1)
        .locator("path")
    )
    expect(marks).to_have_count(15 * 3 + 11 * 4)
    main.get_by_role("button", name="8", exact=True).click()
    expect(marks).to_have_count(15)

    main.get_by_label("Prompt", exact=True).fill("**hi** <i>")
    choose(main, "Subspace", "behavior")
    main.get_by_role("button", name="Recover").click()
    expect(main.get_by_text("Recovered: **hi** <i>")).to_be_visible()
    expect(main.get_by_text("10 exact")).to_be_visible()
