"""A transcoder's features: a searchable table, and one feature's card."""

import pandas as pd
import streamlit as st

from dashboard.widgets import url
from dashboard.widgets.highlights import highlighted
from dashboard.widgets.run_page import Run
from dashboard.widgets.terms import meaning
from engine.analyses.transcoder.report import CLASSES
from engine.store import queries

ROWS = 200
ORDERS = {"score": "Highest score", "fire_count": "Most firings"}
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
    columns = st.columns([4, 2, 3, 3])
    with columns[0]:
        words = "A token that the feature fires on or promotes, or layer:feature."
        text = url.text("search", "Search", placeholder="A token, or 3:120", help=words).strip()
    with columns[1]:
        layers = {None: "All"} | {n: str(n) for n in run.tables["clt_layers"]["layer"].tolist()}
        layer = url.choice("layer", "Layer", layers)
    with columns[2]:
        wanted = url.choice("class", "Class", ["measured", *CLASSES], help=meaning("class"))
    with columns[3]:
        order = url.choice("order", "Order", ORDERS)
    features = _matching(run, features, text, layer, wanted)
    if features.empty:
        st.info("No feature matches.")
        return
    shown = portraits(run.id, features.fillna({"score": 0}).nlargest(ROWS, order))
    tokens = {name: shown[name].map(_distinct, "ignore") for name in ("fires_on", "promotes")}
    card = st.container(border=True)
    ticked = url.rows(
        "feature",
        shown[["layer", "feature", "class", "score", "fire_count"]].assign(**tokens),
        [f"{x.layer}:{x.feature}" for x in shown.itertuples()],
        height=250,
        row_height=28,
        selection_mode="single-row",
        column_config={
            "score": st.column_config.NumberColumn(format="%.3g", help=meaning("score")),
            "fire_count": st.column_config.Column("firings", help=meaning("fire_count")),
            "fires_on": st.column_config.Column("fires on", help=meaning("fires_on")),
            "promotes": st.column_config.Column(help=meaning("promotes")),
        },
    )
    st.caption(f"The first {len(shown):,} of {len(features):,}; tick a row to see its contexts.")
    with card:
        feature_card(run, shown.iloc[ticked[0] if ticked else 0])


def _matching(
    run: Run, features: pd.DataFrame, text: str, layer: int | None, wanted: str
) -> pd.DataFrame:
    """The features of a layer and class that a search finds, or the one that it names."""
    first, _, second = text.partition(":")
    if first.isdecimal() and second.isdecimal():
        return features[(features["layer"] == int(first)) & (features["feature"] == int(second))]
    features = features[features["class"].isin(CLASSES[:2] if wanted == "measured" else [wanted])]
    if layer is not None:
        features = features[features["layer"] == layer]
    if text:
        matches = queries.query(SEARCH, [run.id, text.replace(" ", "␣")])
        features = features.merge(matches, on=["layer", "feature"])
    return features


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
        strengths = [0.0] * len(tokens)
        strengths[min(position, BEFORE)] = abs(size) / scale
        lines.append((f"{size:.3g}", tokens, strengths))
    highlighted(lines)
    st.text(f"Promotes: {'  '.join(feature['promotes'])}")
    st.text(f"Suppresses: {'  '.join(feature['suppresses'])}")
