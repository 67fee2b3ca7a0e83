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
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import follow_up, prompt_form
from dashboard.widgets.run_page import Run, badges, checks_and_record
from engine.analyses.lens.config import TrajectoryConfig
from engine.analyses.lens.report import sizes_sentence
from engine.paths import TOY

SWITCH = {"kl": "KL", "entropy": "Entropy", "agreement": "Agreement", "loss": "Loss"}


def draw(run: Run) -> None:
    badges(run)
    means = run.tables["lens_means"].set_index("lens")
    for column, (lens, (title, _)) in zip(st.columns(3), LENSES.items(), strict=True):
        kl, low, high = means.loc[lens, ["kl", "kl_low", "kl_high"]]
        column.metric(
            f"{title}: mean KL",
            f"{kl:.3f} nats",
            f"95% interval {low:.3f} to {high:.3f}" if low <= high else "one document: no interval",
            delta_color="off",
            delta_arrow="off",
            help="On held-out text, averaged over the layers before the last.",
            border=True,
        )
    metric = st.segmented_control(
        "Metric", METRICS, format_func=SWITCH.__getitem__, default="kl", required=True
    )
    left, right = st.columns([3, 2], gap="medium")
    with left:
        figure(
            layer_chart(run.tables["lens_layers"], metric),
            "Each layer",
            "The closer a layer is to the last one's value, the more of the prediction can be read "
            "from it; bands are 95% intervals over documents.",
        )
    with right:
        if run.tables["lens_curve"].empty:
            st.info("This lens was imported, so it has no learning curve.")
        else:
            figure(
                learning_curve(run.tables["lens_curve"]),
                "Learning curve",
                "It starts at the ridge regression; a fall up to the end asks for more text.",
            )
    st.text("\n".join([sizes_sentence(run.tables["lens_data"]), *run.tables["notes"]["note"]]))
    if run.config["model"] != TOY:
        _trajectory(run)
    checks_and_record(run)


def _trajectory(run: Run) -> None:
    st.subheader("Follow a prompt", anchor=False)
    prompt = prompt_form("The Eiffel Tower is in the city of", "Follow")
    asked = TrajectoryConfig(lens=run.id, prompt=prompt, **run.placement) if prompt else None
    shown = follow_up(run, "trajectory", asked)
    if not shown:
        st.caption("The first prompt waits for the model to load; the next ones take a moment.")
        return
    cells, tokens = shown.tables["trajectory_cells"], shown.tables["trajectory_tokens"]
    controls = st.columns(3)
    lenses = [lens for lens in LENSES if lens in set(cells["lens"])]
    lens = controls[0].selectbox("Lens", lenses, format_func=lambda name: LENSES[name][0])
    metric = controls[1].selectbox("Colour", CELL_METRICS, format_func=CELL_METRICS.__getitem__)
    last_start = max(0, int(tokens["position"].max()) + 1 - TOKENS_SHOWN)
    first = controls[2].slider("From token", 0, last_start, last_start) if last_start else 0
    part = cells[
        (cells["lens"] == lens) & cells["position"].between(first, first + TOKENS_SHOWN - 1)
    ]
    figure(
        trajectory_heat_map(part, tokens[tokens["lens"] == lens], metric),
        "The top token at each layer and position",
        "Read a column upwards to see a prediction form; the outline is the layer from which it no "
        "longer changes, and ␣ is a space.",
    )
    for note in shown.tables["notes"]["note"]:
        st.text(note)
