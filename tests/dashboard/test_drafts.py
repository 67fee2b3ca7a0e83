"""What is typed stays, and the job is what the form shows."""

import pytest
from playwright.sync_api import expect

import engine
from dashboard.sidebar.fields import label_of
from dashboard.views import PAGES
from engine.analyses import ANALYSES
from engine.jobs import records
from engine.jobs.runner import attended
from tests.conftest import wait_for, write_pairs
from tests.dashboard.conftest import (
    areas,
    box_of,
    choose,
    go_to,
    labelled,
    queue_held,
    redrawn,
    type_in,
    visit,
)

TYPED = {
    "probe": ("ks", "1 3", (1, 3)),
    "lens": ("train_tokens", "512", 512),
    "frontier": ("bits", "5 7", (5, 7)),
    "clt": ("n_positions", "40", 40),
}


def submitted(job):
    return ANALYSES[job.kind].config(**job.config)


def test_each_draft_outlasts_pages_presets_and_a_reload_and_starts_once(page, tiny, pairs, home):
    sidebar, main = areas(page)
    sidebar.locator("input[type=file]").first.set_input_files(pairs)
    expect(sidebar.get_by_text("80 rows, 2 classes")).to_be_visible()
    with redrawn(page):
        main.get_by_role("button", name="Open", exact=True).first.click()
    expect(box_of(sidebar, "Data")).to_have_value("pairs.csv")
    go_to(page, "SQL")
    for kind, (name, text, _) in reversed(TYPED.items()):
        choose(sidebar, "Analysis", PAGES[kind].title)
        type_in(sidebar, "Model", tiny())
        sidebar.get_by_text("More settings").click()
        type_in(sidebar, label_of(name), text)
        with redrawn(page):
            sidebar.get_by_text("standard", exact=True).click()
    visit(page)

    with queue_held(home):
        for count, (kind, (name, text, value)) in enumerate(TYPED.items(), 1):
            if count > 1:
                choose(sidebar, "Analysis", PAGES[kind].title)
            expect(box_of(sidebar, "Model")).to_have_value(tiny())
            expect(box_of(sidebar, label_of(name))).to_have_value(text)
            start = sidebar.get_by_role("button", name="Start run")
            expect(start).to_be_in_viewport(ratio=1)
            with redrawn(page):
                start.dblclick()
            job = wait_for(lambda kind=kind: [x for x in records.list_jobs() if x.kind == kind])[0]
            expected = {"model": tiny(), "preset": "standard", name: value}
            if kind == "probe":
                [expected["data"]] = home.glob("uploads/*/pairs.csv")
            assert job.config == ANALYSES[kind].config(**expected).asked()
        go_to(page, "Jobs")
        assert len(records.list_jobs()) == 4
        for count in range(1, 5):
            main.get_by_role("button", name="Cancel").first.click()
            expect(main.get_by_text("Cancelled")).to_have_count(count)


def test_a_note_being_typed_outlasts_a_job_a_page_and_a_reload(tab, new_runs):
    sidebar, main = areas(visit(tab, "/runs?search=toy&runs=example-lens-toy"))
    note = main.get_by_label("Note", exact=True)
    job = records.Job.new(engine.LensConfig(model="toy"))
    with attended(job):
        expect(sidebar.get_by_role("progressbar")).to_be_visible()
        note.press_sequentially("half a")
        job.state = "cancelled"
    expect(sidebar.get_by_text("Cancelled")).to_be_visible()
    tab.keyboard.type(" thou")
    engine.run(engine.LensConfig(model="toy", train_tokens=256, epochs=0))  # It matches too.
    expect(sidebar.get_by_role("button", name="Open results")).to_be_visible()
    tab.keyboard.type("ght")
    expect(note).to_have_value("half a thought")
    with redrawn(tab):
        note.blur()
    go_to(tab, "Jobs")
    go_to(tab, "Runs")
    expect(note).to_have_value("half a thought")
    visit(tab)
    expect(note).to_have_value("half a thought")


@pytest.mark.parametrize("kind", PAGES)
def test_every_widget_shows_the_value_that_is_submitted(app, kind, tiny, home):
    form = app.sidebar
    labelled(form.selectbox, "Analysis").set_value(kind).run()
    labelled(app.sidebar.text_input, "Model").set_value(tiny())
    labelled(app.sidebar.number_input, "Seed").set_value(7)
    app.sidebar.button_group[0].set_value("standard").run()
    with queue_held(home):
        labelled(app.sidebar.button, "Start run").click().run()
        [job] = records.list_jobs()
        records.cancel(job.id)
    config, form = submitted(job), app.sidebar
    widgets = [*form.text_input, *form.number_input, *form.selectbox, *form.checkbox]
    shown = {widget.label: widget.value for widget in [*widgets, *form.button_group]}
    settings = {name: shown[label_of(name)] for name, _ in config if label_of(name) in shown}
    assert len(settings) >= 12 and config.seed == 7
    typed = {name: value for name, value in settings.items() if value != ""}
    assert type(config)(**typed).asked() == job.config


def test_columns_follow_the_file_and_a_rerun_keeps_names_with_spaces(app, tiny, tmp_path, home):
    wide = tmp_path / "wide.csv"
    rows = (f"text {n} {'x' * n},{n % 2},{n % 3}" for n in range(30))
    wide.write_text("\n".join(["text,Mood,Product area", *rows]))
    config = engine.ProbeConfig(
        model=tiny(), data=wide, label_column="Mood", more_labels=["Product area"], ks=[1], layers=0
    )
    app.query_params["search"] = engine.run(config)
    app.switch_page("views/runs.py").run()
    labelled(app.button, "Rerun with changes").click().run()
    with queue_held(home):
        records.list_jobs()[0].forget()
        labelled(app.sidebar.button, "Start run").click().run()
        labelled(app.sidebar.text_input, "Data").set_value(write_pairs(tmp_path / "b.csv")).run()
        assert labelled(app.sidebar.selectbox, "Label column").value is None
        labelled(app.sidebar.button, "Start run").click().run()
        second, first = records.list_jobs()
        for job in (first, second):
            records.cancel(job.id)
    assert first.config == config.asked()
    assert (second.config["label_column"], second.config["more_labels"]) == (None, [])


@pytest.mark.parametrize(
    ("kind", "label", "text", "words"),
    [
        ("probe", "Layers", "9", "There is no layer 9"),
        ("probe", "Values of k", "129", "more than the 128 coordinates"),
        ("probe", "Values of k", "1 two", "valid integer"),
        ("frontier", "Values of k", "64", "the model's width of 32"),
        ("lens", "Window", "128", "context"),
        ("clt", "Features", "1000000", "The setting to cut down is features"),
    ],
)
def test_what_the_model_rules_out_is_said_before_start(app, tiny, kind, label, text, words):
    labelled(app.sidebar.selectbox, "Analysis").set_value(kind).run()
    if kind != "clt":
        labelled(app.sidebar.text_input, "Model").set_value(tiny())
    labelled(app.sidebar.text_input, label).set_value(text).run()
    assert any(words in each.value for each in app.sidebar.text)
    assert any(f"Check {label.lower()}" in each.value for each in app.sidebar.markdown)
    assert labelled(app.sidebar.button, "Start run").disabled


def test_a_setting_that_is_hidden_is_not_sent(app, tiny, home):
    labelled(app.sidebar.text_input, "Model").set_value(tiny())
    labelled(app.sidebar.text_input, "Data").set_value("book.xlsx").run()
    labelled(app.sidebar.text_input, "Part").set_value("Sheet 2").run()
    labelled(app.sidebar.text_input, "Data").set_value("language").run()
    assert not {"Part", "Encoding", "Channel k"} & {box.label for box in app.sidebar.text_input}
    with queue_held(home):
        labelled(app.sidebar.button, "Start run").click().run()
        [job] = records.list_jobs()
        records.cancel(job.id)
    assert job.config["part"] is None


@pytest.mark.parametrize("kind", PAGES)
def test_a_form_groups_only_settings_that_exist(kind):
    grouped = [name for names in PAGES[kind].form.groups.values() for name in names]
    assert len(grouped) == len(set(grouped) & set(ANALYSES[kind].config.model_fields))
