"""A transcoder's features: a searchable table, and one feature's card."""

import pandas as pd
import streamlit as st

from dashboard.widgets.highlights import highlighted
from dashboard.widgets.run_page import Run
from engine.analyses.transcoder.report import CLASSES
from engine.store import queries

ROWS = 200
BEFORE, AFTER = 14, 4
SEARCH = """
    SELECT layer, feature FROM clt_portraits
    WHERE run_id = ? AND contains(lower(array_to_string(fires_on || promotes, ' ')), lower(?))
"""
PORTRAITS = """
    SELECT * FROM clt_portraits
    WHERE run_id = ? AND layer::BIGINT * 4294967296 + feature IN (SELECT unnest(?::BIGINT[]))
"""


def portraits(run_id: str, features: pd.DataFrame) -> pd.DataFrame:
    """The features' rows, in order, with what they fire on and write."""
    keys = features["layer"].astype("int64") * 2**32 + features["feature"]
    found = queries.query(PORTRAITS, [run_id, keys.tolist()]).drop(columns="run_id")
    return features.merge(found, how="left", on=["layer", "feature"])


def feature_browser(run: Run, features: pd.DataFrame) -> None:
    controls = st.columns([2, 1, 1, 1])
    text = controls[0].text_input(
        "Search", placeholder="A token that it fires on or promotes, or layer:feature"
    )
    layer = controls[1].selectbox(
        "Layer", run.tables["clt_layers"]["layer"], None, placeholder="All"
    )
    wanted = controls[2].selectbox("Class", ["measured", *CLASSES])
    orders = {"score": "Highest score", "fire_count": "Most firings"}
    order = controls[3].selectbox("Order", orders, format_func=orders.__getitem__)
    first, _, second = text.strip().partition(":")
    if first.isdecimal() and second.isdecimal():
        features = features[
            (features["layer"] == int(first)) & (features["feature"] == int(second))
        ]
    else:
        features = features[
            features["class"].isin(CLASSES[:2] if wanted == "measured" else [wanted])
        ]
        features = features if layer is None else features[features["layer"] == layer]
        if text.strip():
            matches = queries.query(SEARCH, [run.id, text.strip().replace(" ", "␣")])
            features = features.merge(matches, on=["layer", "feature"])
    if features.empty:
        st.info("No feature matches.")
        return
    shown = portraits(run.id, features.fillna({"score": 0}).nlargest(ROWS, order))
    table, card = st.columns([3, 2], gap="medium")
    picked = table.dataframe(
        shown[["layer", "feature", "class", "score", "fire_count"]].assign(
            **{name: shown[name].map(_distinct, "ignore") for name in ("fires_on", "promotes")}
        ),
        hide_index=True,
        height=480,
        on_select="rerun",
        selection_mode="single-row",
        key=f"features-{run.id}-{text}-{layer}-{wanted}-{order}",
        column_config={
            "score": st.column_config.NumberColumn(format="%.3g"),
            "fire_count": "firings",
            "fires_on": "fires on",
        },
    )
    table.caption(f"The first {len(shown):,} of {len(features):,}; tick a row to see its contexts.")
    with card:
        feature_card(run, shown.iloc[next(iter(picked["selection"]["rows"]), 0)])


def _distinct(tokens: list[str]) -> str:
    return "  ".join(dict.fromkeys(tokens))


def feature_card(run: Run, feature: pd.Series) -> None:
    """`feature` is a row of `portraits`."""
    st.markdown(f"**Layer {feature['layer']}, feature {feature['feature']}**: {feature['class']}")
    if not feature["fire_count"]:
        st.caption("It never fired on the held-out text.")
        return
    st.caption(f"Score {feature['score']:.3g} nats, over {feature['fire_count']:,} firings.")
    windows, lines = run.tables["clt_windows"].set_index("number")["tokens"], []
    scale = max(map(abs, feature["activations"])) or 1
    for window, position, size in zip(
        *feature[["windows", "positions", "activations"]], strict=True
    ):
        tokens = windows[window][max(0, position - BEFORE) : position + AFTER + 1]
        strengths = [abs(size) / scale * (n == min(position, BEFORE)) for n in range(len(tokens))]
        lines.append((f"{size:.3g}", tokens, strengths))
    highlighted(lines)
    st.text(f"Promotes: {'  '.join(feature['promotes'])}")
    st.text(f"Suppresses: {'  '.join(feature['suppresses'])}")
