"""An attribution graph, laid out by token and layer."""

from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts.style import MARKER, NEUTRAL, ROLES, Layered
from dashboard.charts.text import PAGE_INK, text_width, without_bytes
from dashboard.charts.transcoder import CLASS_COLOURS, class_colour
from engine.analyses.transcoder.report import named_nodes

COLOURS = CLASS_COLOURS | {
    "error": ROLES["second control"][0],
    "token": ROLES["ceiling"][0],
    "logit": ROLES["second rival"][0],
}
SHAPES = {"feature": "circle", "error": "diamond", "token": "square", "logit": "square"}
CAPTIONS: list[tuple[str, Any, int]] = [("token", "right", -9), ("logit", "left", 9)]
CAPTIONS_ACROSS = 44  # As many slanted captions as fit side by side at a page width of 1280.
MOST_CAPTION_ROOM = 0.7  # The share of the width that columns may take for their captions alone.
LOGITS_ACROSS = 14
EDGES_PER_NODE = 4
USUAL_NODES = 80


def classed_nodes(nodes: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    """`class` is a feature node's class, and any other node's kind."""
    columns = features[["layer", "feature", "class"]].astype({"class": str})
    own = nodes[nodes["kind"] == "feature"].merge(columns, on=["layer", "feature"])
    return named_nodes(nodes).assign(
        **{"class": nodes["node"].map(own.set_index("node")["class"]).fillna(nodes["kind"])}
    )


def graph_chart(
    nodes: pd.DataFrame, edges: pd.DataFrame, count: int = USUAL_NODES, chosen: int | None = None
) -> Layered:
    """The `count` most influential features and errors. A click sets the selection `node`."""
    ends = nodes["kind"].isin(["token", "logit"])
    table = _placed(pd.concat([nodes[ends], nodes[~ends].nlargest(count, "influence")]))
    places = table.set_index("node")[["x", "layer"]]
    links = edges[["source", "target", "weight"]].join(places, on="source", how="inner")
    links = links.join(places.add_suffix("_to"), on="target", how="inner")
    links = links.assign(size=links["weight"].abs()).sort_values("size", ascending=False)
    own = (links["source"] == chosen) | (links["target"] == chosen)
    links = links.assign(own=own)[own | (links.groupby("target").cumcount() < EDGES_PER_NODE)]
    links["size"] /= links.groupby("target")["size"].transform("max")

    top = int(table["layer"].max())
    names = f"datum.value < 0 ? 'tokens' : datum.value == {top} ? 'logits' : datum.value"
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[-0.05, 1.05], nice=False))
    y = alt.Y(
        "layer:Q",
        title="Layer",
        scale=alt.Scale(domain=[-1.4, top + 0.4], nice=False),
        axis=alt.Axis(values=list(range(-1, top + 1)), labelExpr=names, labelOverlap=False),
    )
    lines = alt.Chart(links).mark_rule().encode(x, y, x2="x_to:Q", y2="layer_to:Q")
    lines = lines.encode(
        stroke=alt.condition(alt.datum.weight > 0, alt.value(NEUTRAL), alt.value(MARKER)),
        strokeWidth=alt.StrokeWidth("size:Q", scale=alt.Scale(range=[0.4, 2]), legend=None),
        opacity=alt.condition(alt.datum.own, alt.value(1), alt.value(0.12 if own.any() else 0.35)),
    )
    captions = max(map(text_width, table.loc[table["kind"] == "token", "words"]), default=0)
    base = alt.Chart(table).encode(x, y)
    present = {name: colour for name, colour in COLOURS.items() if name in set(table["class"])}
    shapes = alt.Scale(domain=list(SHAPES), range=list(SHAPES.values()))
    marks = base.mark_point(filled=True, opacity=1, cursor="pointer").encode(
        color=class_colour(present).legend(orient="bottom", title=None, offset=captions + 10),
        shape=alt.Shape("kind:N", scale=shapes, legend=None),
        size=alt.condition(
            alt.datum.node == (-1 if chosen is None else chosen), alt.value(330), alt.value(110)
        ),
        tooltip=[
            "class:N",
            "layer:Q",
            "feature:Q",
            "token:N",
            alt.Tooltip("influence", format=".3g"),
        ],
    )
    words = [
        base.transform_filter(alt.datum.kind == kind)
        .mark_text(color=PAGE_INK, angle=300, align=align, dx=shift, fontSize=12)
        .encode(text="words:N")
        for kind, align, shift in CAPTIONS
    ]
    picked = alt.selection_point("node", fields=["node"], toggle=False)
    return alt.layer(lines, marks.add_params(picked), *words).properties(
        width=900, height=34 * top + 300 + int(captions)
    )


def _placed(nodes: pd.DataFrame) -> pd.DataFrame:
    """The nodes with a place `x` from 0 to 1, and with the `words` of their captions.

    A position's column is as wide as its fullest layer, and leaves room for its caption. The logits
    belong to the last position, and spread leftwards from it.
    """
    is_logit = nodes["kind"] == "logit"
    body = nodes[~is_logit]
    cells = body.groupby(["position", "layer"])
    fullest = cells.size().groupby("position").max()
    least = min(1 / CAPTIONS_ACROSS, MOST_CAPTION_ROOM / len(fullest))
    widths = least + (1 - least * len(fullest)) * fullest / fullest.sum()
    starts = widths.cumsum() - widths
    x = body["position"].map(starts) + body["position"].map(widths / fullest) * cells.cumcount()
    logits = nodes[is_logit].sort_values("probability")
    spread = pd.Series(range(len(logits)), logits.index) / max(len(logits), LOGITS_ACROSS)
    table = nodes.assign(x=pd.concat([x, 0.95 - spread]))

    words = without_bytes(nodes["token"])
    words = words.map(lambda token: token if len(token) <= 24 else f"{token[:23]}…")
    words = words.mask(is_logit, words + nodes["probability"].map(" {:.0%}".format))
    table["words"] = words
    table.loc[_crowded(table[table["kind"] == "token"]), "words"] = ""
    columns = ["node", "kind", "class", "layer", "position", "feature", "token", "influence"]
    return table[[*columns, "x", "words"]]


def _crowded(tokens: pd.DataFrame) -> list[Any]:
    """The rows of a long prompt whose captions would run into those of more influential tokens."""
    crowded = []
    taken: list[float] = []
    for row, x in tokens.sort_values("influence", ascending=False)["x"].items():
        if any(abs(x - other) < 0.99 / CAPTIONS_ACROSS for other in taken):
            crowded.append(row)
        else:
            taken.append(x)
    return crowded
