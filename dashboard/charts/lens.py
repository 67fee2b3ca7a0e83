"""The charts of a lens run and of a prompt's trajectory."""

from functools import partial
from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts.style import HEAT, LAYER_LABEL, MARKER, Layered, series, spread_scale
from dashboard.charts.text import LINE_HEIGHT, cell_lines, cell_words, ink, without_bytes
from engine.analyses.lens.report import named_cells
from engine.core.fields import layer_name

TOKENS_SHOWN = 10
CELL_WIDTH = 70  # Pixels for a cell's text, when that many share a page at a width of 1280.
LENSES = {
    "tuned": ("Tuned lens", "result"),
    "logit": ("Logit lens", "control"),
    "untrained": ("Untrained lens", "second control"),
}
METRICS = {
    "kl": "KL to the final output (nats)",
    "entropy": "Entropy (nats)",
    "agreement": "Agreement with the final top token",
    "loss": "Next-token loss (nats)",
}
CELL_METRICS = {
    "probability": "Probability of the top token",
    "entropy": METRICS["entropy"],
    "kl": METRICS["kl"],
    "rank": "Rank of the true next token",
}


def layer_chart(layers: pd.DataFrame, metric: str = "kl") -> Layered:
    """A metric per layer for each lens, with its interval."""
    names = {metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
    table = layers[["lens", "layer", *names]].rename(columns=names)
    table["series"] = table["lens"].map(lambda lens: LENSES[lens][0])
    table["name"] = table["layer"].map(layer_name)
    colour, dashes = series("series", dict(LENSES.values()))
    axis = alt.Axis(labelExpr=LAYER_LABEL, labelAngle=0, labelOverlap=True)
    base = alt.Chart(table).encode(x=alt.X("layer:O", title="Layer", axis=axis), color=colour)
    # The logit lens at the embedding can be ten times all the rest.
    scale: dict[str, Any] = {"title": METRICS[metric]}
    if metric in ("kl", "loss"):
        scale = {"title": [METRICS[metric], "log-like scale"], **spread_scale(table["value"])}
    y = alt.Y("value:Q", **scale)
    main = base.transform_filter(alt.datum.lens != "untrained")
    bands = main.mark_area(opacity=0.25).encode(y=alt.Y("low:Q", **scale), y2="high:Q")
    points = main.mark_circle(size=55, opacity=1).encode(
        y=y,
        tooltip=[
            alt.Tooltip("series:N", title="Lens"),
            alt.Tooltip("name:N", title="Layer"),
            alt.Tooltip("value:Q", title=METRICS[metric], format=".3f"),
            alt.Tooltip("low:Q", title="95% interval from", format=".3f"),
            alt.Tooltip("high:Q", title="to", format=".3f"),
        ],
    )
    lines = base.mark_line(strokeWidth=2.2).encode(y=y, strokeDash=dashes)
    return alt.layer(bands, lines, points).properties(height=400)


def learning_curve(curve: pd.DataFrame) -> Layered:
    """Mean validation KL from the ridge start to the end of the descent."""
    table = (
        curve.query("stage != 'identity'").groupby(["stage", "tokens"], as_index=False)["kl"].mean()
    )
    table["series"] = LENSES["tuned"][0]
    title = "Mean KL on validation text (nats)"
    base = alt.Chart(table).encode(
        x=alt.X("tokens:Q", title="Tokens of descent", axis=alt.Axis(format="~s", tickCount=5)),
        y=alt.Y("kl:Q", title=title, scale=alt.Scale(zero=False)),
        color=series("series", dict([LENSES["tuned"]]))[0],
        tooltip=[
            alt.Tooltip("stage:N", title="Stage"),
            alt.Tooltip("tokens:Q", title="Tokens", format=","),
            alt.Tooltip("kl:Q", title=title, format=".4f"),
        ],
    )
    return alt.layer(base.mark_line(), base.mark_circle(size=55, opacity=1)).properties(height=400)


def _cell_scale(values: pd.Series, metric: str) -> alt.Scale:
    """Colours for a trajectory's cells, in which bright always means sure or close."""
    if metric == "probability":
        return alt.Scale(scheme=HEAT, domain=[0, 1])
    if metric == "rank":
        return alt.Scale(scheme=HEAT, domain=[1, max(10, values.max())], reverse=True, type="log")
    return alt.Scale(scheme=HEAT, domain=[0, max(1e-6, values.max())], reverse=True)


def trajectory_heat_map(cells: pd.DataFrame, tokens: pd.DataFrame, metric: str) -> Layered:
    """One lens's top token in some cells. `tokens` has that lens's rows for the whole prompt."""
    table = named_cells(cells, tokens).astype({"rank": float})
    wrapped = partial(cell_lines, width=CELL_WIDTH)
    table["column"] = (table["position"] + 1).astype(str) + " " + table["token"].map(wrapped)
    table["name"] = table["layer"].map(layer_name)
    table["words"] = without_bytes(table["top_token"]).map(wrapped)
    scale = _cell_scale(table[metric], metric)
    label = "split(slice(datum.value, indexof(datum.value, ' ') + 1), '\\n')"
    base = alt.Chart(table).encode(
        x=alt.X(
            "column:N",
            title="Prompt token (each cell predicts the one after it)",
            sort=alt.EncodingSortField("position", op="min"),
            axis=alt.Axis(
                labelAngle=0, labelExpr=label, labelLimit=0, labelOverlap=False, labelFlush=False
            ),
        ),
        y=alt.Y("layer:O", title="Layer", sort="descending", axis=alt.Axis(labelExpr=LAYER_LABEL)),
        tooltip=[
            alt.Tooltip("token:N", title="After"),
            alt.Tooltip("name:N", title="Layer"),
            alt.Tooltip("top_token:N", title="Top token"),
            *(
                alt.Tooltip(f"{name}:Q", title=title, format=".4~r")
                for name, title in CELL_METRICS.items()
            ),
        ],
    )
    legend = alt.Legend(orient="bottom", titleLimit=300, gradientLength=260)
    colour = alt.Color(f"{metric}:Q", title=CELL_METRICS[metric], scale=scale, legend=legend)
    blank = base.mark_rect(color="#555555")  # The last token has no true next token to rank.
    words = cell_words(base, ink(metric))
    settled = base.mark_rect(filled=False, stroke=MARKER, strokeWidth=2.5).transform_filter(
        alt.datum.layer == alt.datum.settles
    )
    row = 11 + LINE_HEIGHT * (1 + int(table["words"].str.count("\n").max()))
    return alt.layer(blank, base.mark_rect().encode(color=colour), words, settled).properties(
        width=820, height=row * table["layer"].nunique() + 170
    )
