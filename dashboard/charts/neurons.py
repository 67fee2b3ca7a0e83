"""The charts of a closer look at a probe's neurons."""

import altair as alt
import pandas as pd

from dashboard.charts.style import NEUTRAL, PALETTE, ROLES, Layered, dot_colours
from dashboard.charts.text import bottom_legend, names_axis, row_height


def class_histograms(histograms: pd.DataFrame) -> alt.Chart:
    """One neuron's held-out values. Each class is scaled to its own size."""
    table = histograms[["label", "low", "high", "examples"]]
    table = table.assign(
        share=table["examples"] / table.groupby("label")["examples"].transform("sum")
    )
    labels = list(table["label"].unique())
    scale = alt.Scale(domain=labels, range=PALETTE[: len(labels)])
    return (
        alt.Chart(table)
        .mark_rect(opacity=0.55)
        .encode(
            alt.X("low:Q", title="Activation", scale=alt.Scale(zero=False, nice=False)),
            alt.Y("share:Q", title="Share of the class", axis=alt.Axis(format="%")),
            alt.Color("label:N", scale=scale, legend=bottom_legend(labels)),
            x2="high:Q",
            y2=alt.datum(0),
            tooltip=["label:N", "examples:Q"],
        )
        .properties(height=320 + row_height(labels, 10) * len(labels))
    )


def ablation_chart(ablations: pd.DataFrame) -> Layered:
    """The change in each class's loss: the chosen neurons, with an interval, and random sets."""
    names = {"chosen": "The chosen neurons", "random": "As many random ones"}
    table = ablations[["label", "arm", "repeat", "examples", "change", "change_low", "change_high"]]
    table = table.assign(series=table["arm"].map(names))
    title = ["Change in held-out loss", "(nats per token)"]
    roles = dict(zip(names.values(), ("result", "control"), strict=True))
    base = alt.Chart(table).encode(
        alt.X("change:Q", title=title, axis=alt.Axis(tickCount=6)),
        alt.Y("label:N", title=None, sort=None, axis=names_axis()),
        yOffset=alt.YOffset("arm:N", scale=alt.Scale(paddingOuter=0.8)),
    )
    spans = base.transform_filter(alt.datum.arm == "chosen").mark_rule(
        color=ROLES["result"][0], strokeWidth=2
    )
    dots = base.mark_circle(opacity=0.8, size=80).encode(
        dot_colours("series", roles).legend(orient="bottom", title=None, columns=1),
        tooltip=["series:N", "examples:Q", alt.Tooltip("change:Q", format=".4f")],
    )
    zero = alt.Chart(table[:1]).mark_rule(color=NEUTRAL, strokeDash=[3, 3]).encode(x=alt.datum(0))
    spans = spans.encode(alt.X("change_low:Q", title=title), x2="change_high:Q")
    return alt.layer(zero, spans, dots).properties(
        height=max(280, row_height(table["label"], 50) * table["label"].nunique() + 150)
    )
