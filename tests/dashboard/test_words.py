"""What the pages call runs, terms and columns."""

import pandas as pd

import engine
from dashboard.widgets.names import run_titles
from dashboard.widgets.terms import meaning
from engine.store import schema
from tests.dashboard.conftest import labelled


def test_every_column_is_explained():
    columns = [(table, name) for table in schema.TABLES for name in schema.columns_of(table)]
    assert [(table, name) for table, name in columns if not meaning(name, table)] == []
    assert meaning("kl_low").startswith("The lower end of the 95% interval of kl. KL: how far")


def test_titles_are_names_or_defaults_and_tell_runs_apart():
    runs = pd.DataFrame({"run_id": list("abcde"), "name": ["Mine", "  ", "", "", ""]}).assign(
        kind="probe",
        model="org/small",
        data=["x", "y", "z", "z", "z"],
        created=pd.to_datetime(["2026-05-01 10:00"] * 3 + ["2026-05-01 11:00"] * 2),
    )
    assert run_titles(runs).tolist() == [
        "Mine",
        "small on y",
        "small on z, May 01 10:00",
        "small on z, d",
        "small on z, e",
    ]


def test_a_search_takes_words_in_any_order_and_a_name_shows_everywhere(app, drawn):
    app.query_params["search"] = "raw EXAMPLE frontier"
    app.switch_page("views/runs.py").run()
    labelled(app.text_input, "Name").set_value(" As published ")
    labelled(app.button, "Save name and note").click().run()
    assert app.main.dataframe[0].value["title"].tolist() == ["As published"]
    summary = drawn("clt", run="example-clt", tab="Summary figure")
    for box in (
        labelled(app.sidebar.selectbox, "Frontier run"),
        labelled(summary.selectbox, "With the frontier run"),
    ):
        assert "As published · example-frontier-raw" in box.options
    labelled(app.button, "Delete").click().run()
    assert any("“As published”" in each.value for each in app.text)
    engine.annotate("example-frontier-raw", "")
