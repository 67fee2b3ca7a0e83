from playwright.sync_api import expect

import engine
from tests.dashboard.conftest import (
    areas,
    choose,
    type_in,
    visit,
)


def test_fit_a_lens_and_follow_a_prompt(tab, tiny, new_runs):
    page = visit(tab, "/lens?run=example-lens")
    sidebar, main = areas(page)
    expect(main.get_by_text("Example run")).to_be_visible()
    expect(main.get_by_test_id("stVegaLiteChart")).to_have_count(3)  # With a stored prompt.

    type_in(sidebar, "Model", tiny())
    sidebar.get_by_text("More settings").click()
    type_in(sidebar, "Train tokens", "4096")
    sidebar.get_by_role("button", name="Start run").click()
    sidebar.get_by_role("button", name="Open results").click()
    sql = "SELECT kl FROM lens_means WHERE lens = 'tuned' AND run_id = ?"
    kl = engine.query(sql, new_runs()["run_id"])["kl"].item()
    expect(main.get_by_text(f"{kl:.3f} nats")).to_be_visible()
    main.get_by_text("Agreement", exact=True).click()
    expect(main.get_by_text("Agreement with the final top token")).to_be_visible()

    main.get_by_label("Prompt", exact=True).fill("<b>é\n")
    main.get_by_role("button", name="Follow").click()
    heat_map = main.get_by_test_id("stVegaLiteChart").nth(2)
    expect(heat_map.locator(".role-mark.mark-text text")).to_have_count(4 * 6)
    for label in ("<", "é(1/2)", r"\n"):
        expect(heat_map.locator(".role-axis-label").get_by_text(label, exact=True)).to_be_visible()
    choose(main, "Lens", "Logit lens")
    choose(main, "Colour", "Rank")
    expect(heat_map.get_by_text("Rank of the true next token")).to_be_visible()
