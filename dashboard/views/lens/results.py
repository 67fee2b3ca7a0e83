"""The results on the Lens page."""

import streamlit as st

from dashboard.charts.lens import (
    CELL_METRICS,
    LENSES,
    METRICS,
    TOKENS_SHOWN,
    layer_chart,
    learning_curve,
    trajectory_heat_map,
)
from dashboard.widgets import url
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import FollowUpPanel, provenance
from dashboard.widgets.messages import finding
from dashboard.widgets.run_page import Run, checks_and_record, opening, remarks, tiles
from dashboard.widgets.terms import meaning
from engine.analyses.lens.report import lens_finding, sizes_sentence, trajectory_finding
from engine.paths import TOY

SWITCH = {"kl": "KL", "entropy": "Entropy", "agreement": "Agreement", "loss": "Loss"}
HINT = "The Eiffel Tower is in the city of"
LENS_MEANINGS = {
    "logit": "The model's own output head, applied to a layer as it is.",
    "untrained": "The tuned lens before its fit, which should equal the logit lens.",
    "tuned": "The same head, after an affine map that was fitted for each layer.",
}


def draw(run: Run) -> None:
    opening(run, lens_finding(run.tables))
    with st.container(horizontal=True, vertical_alignment="center"):
        metric = url.choice(
            "metric",
            "Metric",
            SWITCH,
            widget=st.segmented_control,
            required=True,
            label_visibility="collapsed",
        )
        st.caption(meaning(metric), width="stretch")
    left, right = st.columns(2, gap="medium")
    with left:
        figure(
            layer_chart(run.tables["lens_layers"], metric),
            "Each layer",
            "The closer a layer is to the last one's value, the more of the prediction can be read "
            "from it; bands are 95% intervals over documents.",
            run.selection(Metric=METRICS[metric]),
        )
    with right:
        if run.tables["lens_curve"].empty:
            st.info("This lens was imported, so it has no learning curve.")
        else:
            figure(
                learning_curve(run.tables["lens_curve"]),
                "Learning curve",
                "It starts at the ridge regression; a fall up to the end asks for more text.",
                run.selection(),
            )
    _means(run)
    remarks(run, sizes_sentence(run.tables["lens_data"]))
    if run.config["model"] != TOY:
        _trajectory(run)
    checks_and_record(run)


def _means(run: Run) -> None:
    means, values = run.tables["lens_means"].set_index("lens"), []
    for lens, (title, _) in LENSES.items():
        kl, low, high = means.loc[lens, ["kl", "kl_low", "kl_high"]]
        interval = "one document: no interval"
        if low <= high:
            interval = f"95% interval {low:.3f} to {high:.3f}"
        words = f"{LENS_MEANINGS[lens]} The mean is over the layers before the last."
        values.append((f"{title}: mean KL", f"{kl:.3f} nats", interval, words))
    tiles(values)


def _trajectory(run: Run) -> None:
    panel = FollowUpPanel(run, "trajectory", "Follow a prompt")
    prompt = panel.prompt(HINT)
    empty = "Press Follow to see what each layer predicts. The first prompt waits for the model."
    shown = panel.result({"prompt": prompt}, "Follow", empty)
    if not shown:
        return
    finding(trajectory_finding(shown.tables))
    cells, tokens = shown.tables["trajectory_cells"], shown.tables["trajectory_tokens"]
    lenses = {lens: title for lens, (title, _) in LENSES.items() if lens in set(cells["lens"])}
    last_start = max(0, int(tokens["position"].max()) + 1 - TOKENS_SHOWN)
    with st.container(horizontal=True):
        lens = url.choice("lens", "Lens", lenses)
        metric = url.choice("colour", "Colour", CELL_METRICS)
        first = 0
        if last_start:
            first = url.number("from", "From token", last_start, 0, last_start, st.slider)
    in_view = cells["position"].between(first, first + TOKENS_SHOWN - 1)
    figure(
        trajectory_heat_map(
            cells[(cells["lens"] == lens) & in_view], tokens[tokens["lens"] == lens], metric
        ),
        "The top token at each layer and position",
        "Read a column upwards to see a prediction form; the outline is the layer from which it no "
        "longer changes. ␣ is a space, é(1/2) is the first of a character's two tokens, and (part) "
        "is a piece of a character that is not known yet.",
        run.selection(Prompt=prompt, Lens=lens, Colour=metric),
    )
    provenance(shown)
