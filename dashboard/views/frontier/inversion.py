"""The Frontier page's panel that recovers a typed prompt from a release."""

from typing import get_args

import streamlit as st

from dashboard.charts.frontier import recovered_tokens
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import follow_up
from dashboard.widgets.run_page import Run
from engine.analyses.privacy.config import InvertConfig, NoiseShape
from engine.analyses.privacy.report import inversion_sentence
from engine.core.fields import layer_name

HINT = "The meeting is at noon, behind the old library."


def inversion_panel(run: Run) -> None:
    st.subheader("Recover a prompt", anchor=False)
    config, layers = run.config, sorted(set(run.tables["frontier_points"]["layer"].tolist()))
    with st.form("inversion", border=False):
        prompt = st.text_area("Prompt", placeholder=HINT, height=68, max_chars=20_000) or HINT
        with st.container(horizontal=True, vertical_alignment="bottom"):
            layer = st.selectbox("Released layer", layers, format_func=layer_name)
            subspace = st.selectbox("Subspace", list(dict.fromkeys(["full", *config["subspaces"]])))
            k = st.selectbox("k", config["ks"][::-1], help="The full state has no use for it.")
            bits = st.selectbox("Quantised to", config["bits"][::-1], format_func="{} bits".format)
            noise = st.number_input("Noise level", 0.0, step=0.5)
            noise_shape = st.selectbox("Noise shape", get_args(NoiseShape))
            pressed = st.form_submit_button("Recover", type="primary")
    release = {"layer": layer, "subspace": subspace, "bits": bits}
    if subspace != "full":
        release["k"] = k
    if noise:
        release |= {"noise": noise, "noise_shape": noise_shape}
    asked = InvertConfig(frontier=run.id, prompt=prompt, **release)
    shown = follow_up(run, "invert", asked if pressed else None)
    if not shown:
        st.caption(
            "Clean states take seconds. A release that hides a token costs a full sweep for it."
        )
        return
    st.text(f"{shown.tables['inversions']['recovered'].item()}\n{inversion_sentence(shown.tables)}")
    figure(
        recovered_tokens(shown.tables["inversion_tokens"]),
        "The recovered tokens",
        "Colour is the search's own verdict, made without the prompt; ✗ marks a wrong token.",
    )
