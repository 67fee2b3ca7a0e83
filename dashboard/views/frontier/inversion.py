"""The Frontier page's panel that recovers a typed prompt from a release."""

from collections.abc import Iterable
from typing import Any, get_args

import streamlit as st

from dashboard.charts.frontier import recovered_tokens
from dashboard.widgets import url
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import FollowUpPanel, described, provenance
from dashboard.widgets.messages import finding
from dashboard.widgets.run_page import Run
from dashboard.widgets.selections import Selection
from dashboard.widgets.terms import meaning
from engine.analyses.privacy.config import NoiseShape
from engine.analyses.privacy.report import inversion_sentence
from engine.core.fields import layer_name

HINT = "The meeting is at noon, behind the old library."
EMPTY = (
    "Press Recover to search for this prompt in this release. Clean states take seconds; a release "
    "that hides a token costs a full sweep for it."
)


def inversion_panel(run: Run) -> None:
    panel = FollowUpPanel(run, "invert", "Recover a prompt")
    prompt = panel.prompt(HINT)
    with st.grid(3, min_column_width=160):
        release = _release(run, panel.stored.values())
    shown = panel.result({"prompt": prompt} | release, "Recover", EMPTY)
    if not shown:
        return
    finding(inversion_sentence(shown.tables))
    st.text(f"Prompt: {prompt}\nRecovered: {shown.tables['inversions']['recovered'].item()}")
    figure(
        recovered_tokens(shown.tables["inversion_tokens"]),
        "The recovered tokens",
        "Colour is the search's own verdict, made without the prompt; ✗ marks a wrong token.",
        run.selection(Prompt=prompt, Release=described(release)),
    )
    provenance(shown)


def _release(run: Run, earlier: Iterable[Selection]) -> Selection:
    """The choices that name a release. Those that mean nothing for it are greyed and left out."""
    points = run.tables["frontier_points"]

    def offered(name: str, values: Iterable[Any]) -> list[Any]:
        return list(dict.fromkeys([*values, *(each[name] for each in earlier if name in each)]))

    layers = {n: layer_name(n) for n in offered("layer", sorted(set(points["layer"].tolist())))}
    subspaces = offered("subspace", ["full", *run.config["subspaces"]])
    bits = {n: f"{n} bits" for n in offered("bits", run.config["bits"][::-1])}
    release = {
        "layer": url.choice("layer", "Released layer", layers),
        "subspace": url.choice("subspace", "Subspace", subspaces, help=meaning("subspace")),
    }
    whole = release["subspace"] == "full"
    ks = offered("k", run.config["ks"][::-1])
    k = url.choice("k", "k", ks, disabled=whole, help="The subspace's rank.")
    if not whole:
        release["k"] = k
    release["bits"] = url.choice("bits", "Quantised to", bits, help=meaning("bits"))
    release["noise"] = url.number("noise", "Noise level", 0.0, 0.0, step=0.5, help=meaning("noise"))
    shape = url.choice(
        "noise_shape",
        "Noise shape",
        get_args(NoiseShape),
        disabled=not release["noise"],
        help=meaning("noise_shape"),
    )
    if release["noise"]:
        release["noise_shape"] = shape
    return release
