"""A panel shows the result of its selection, or that selection's job, or nothing."""

import pytest
from playwright.sync_api import expect

import engine
from engine.jobs import records
from tests.dashboard.conftest import areas, choose, go_to, labelled, queue_held, visit
from tests.tiny import reference

SMALL = {"train_tokens": 512, "eval_tokens": 64, "window": 16, "epochs": 0}


@pytest.fixture
def lens(tiny):
    return engine.run(engine.LensConfig(model=tiny(), **SMALL))


def test_a_reload_shows_the_job_and_no_older_result(tab, lens, home):
    engine.run(engine.TrajectoryConfig(lens=lens, prompt="the first"))
    _, main = areas(visit(tab, f"/lens?run={lens}"))
    prompt, follow = (
        main.get_by_label("Prompt", exact=True),
        main.get_by_role("button", name="Follow"),
    )
    result = main.get_by_text("The top token at each layer and position")
    expect(prompt).to_have_value("the first")
    expect(result).to_be_visible()
    with queue_held(home):
        prompt.fill("the second")
        follow.click()
        expect(main.get_by_text("Queued")).to_be_visible()
        visit(tab)
        expect(prompt).to_have_value("the second")
        expect(main.get_by_role("progressbar")).to_be_visible()
        expect(result).to_have_count(0)
        main.get_by_role("button", name="Cancel").click()
        expect(main.get_by_text("Cancelled")).to_be_visible()
        expect(result).to_have_count(0)
    assert records.list_jobs()[0].config["prompt"] == "the second"

    prompt.fill("x" * 300)
    follow.click()
    expect(main.get_by_text("Failed")).to_be_visible()
    choose(main, "Earlier results", "the first")
    expect(main.get_by_text("--prompt 'the first'")).to_be_visible()
    go_to(tab, "Jobs")
    for words in ("Trajectory · the second", "Cancelled", "Failed"):
        expect(main.get_by_text(words).first).to_be_visible()
    main.get_by_role("button", name="Open results").first.click()
    expect(prompt).to_have_value("the first")
    expect(prompt).to_be_in_viewport()


def has(page, words):
    return any(words in each.value for each in page.markdown)


def test_neurons_and_inversions_are_shown_for_their_own_selection_alone(drawn):
    sql = "SELECT parent_id AS run, label, layer, len(features) AS k FROM neuron_data JOIN runs"
    own, *_ = engine.query(f"{sql} USING (run_id) WHERE example").astype(str).to_dict("records")
    assert has(drawn("probe", **own), "Mean-ablating them")
    assert not has(drawn("probe", **own | {"k": "1"}), "Mean-ablating them")

    page = drawn("frontier", run="example-frontier")
    assert has(page, "The recovered tokens")
    labelled(page.number_input, "Noise level").set_value(4).run()
    assert not has(page, "The recovered tokens")


def test_a_loaded_models_panel_says_why_it_has_no_button(drawn, tiny):
    model, tokenizer = reference(tiny())
    run = engine.lens(model=model, tokenizer=tokenizer, **SMALL)
    page = drawn("lens", run=run.id)
    assert "Follow" not in [button.label for button in page.button]
    assert "loaded in Python" in page.info[0].value
