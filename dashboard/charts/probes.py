"""The charts of a probe run."""

import altair as alt
import pandas as pd

from dashboard.charts.frontier import SUBSPACES
from dashboard.charts.style import HEAT, MARKER, Layered, dot_colours, series
from dashboard.charts.text import ink, names_axis, row_height
from engine.analyses.probes.report import CONTROLS, METRICS, curves
from engine.core.fields import layer_name

ARMS = {
    "probe": ("Sparse probe", "result"),
    "dense": ("Dense ceiling", "ceiling"),
    "random_coordinates": ("Random coordinates", "control"),
    "shuffled_labels": ("Shuffled labels", "second control"),
}
K_TITLE = "k (coordinates used)"


def curve_chart(fits: pd.DataFrame, metric: str = "f1") -> Layered:
    """A metric against k for one label and layer, over the control bands."""
    table = curves(fits, metric)
    ks = sorted(table.query("arm == 'probe'")["k"].tolist())
    ceiling = table.query("arm == 'dense'")
    table = pd.concat([table.query("arm != 'dense'"), *(ceiling.assign(k=k) for k in ks)])
    table["series"] = table["arm"].map(lambda arm: ARMS[arm][0])
    colour, dashes = series("series", dict(ARMS[arm] for arm in ARMS if arm in set(table["arm"])))
    scale = alt.Scale(type="log", base=2, nice=False, padding=12)
    base = alt.Chart(table).encode(
        x=alt.X("k:Q", title=f"{K_TITLE}, log scale", scale=scale, axis=alt.Axis(values=ks)),
        color=colour,
    )
    title = f"{METRICS[metric]} on held-out rows"
    y = alt.Y("value:Q", title=title, scale=alt.Scale(domain=[0, 1]))
    controls = base.transform_filter(alt.datum.fits > 1)
    spread = (
        controls.mark_area(opacity=0.22)
        if len(ks) > 1
        else controls.mark_rule(strokeWidth=9, opacity=0.3)
    )
    bands = spread.encode(y=alt.Y("low:Q", title=title), y2="high:Q")
    lines = base.mark_line(strokeWidth=2.2).encode(y=y, strokeDash=dashes)
    points = base.mark_circle(opacity=1).encode(
        y=y,
        size=alt.condition(alt.datum.arm == "probe", alt.value(80), alt.value(24)),
        tooltip=[
            alt.Tooltip("series:N", title="Arm"),
            alt.Tooltip("k:Q"),
            alt.Tooltip("value:Q", title=METRICS[metric], format=".3f"),
            alt.Tooltip("low:Q", title="5th percentile", format=".3f"),
            alt.Tooltip("high:Q", title="95th percentile", format=".3f"),
            alt.Tooltip("fits:Q", title="Fits"),
        ],
    )
    return alt.layer(bands, lines, points).properties(height=400)


def layer_heat_map(fits: pd.DataFrame, metric: str, layer: int, k: int) -> Layered:
    """One label's probes by layer and k. A click sets the selection `cell`."""
    table = fits.query("arm == 'probe'")[["layer", "k", metric]].rename(columns={metric: "value"})
    table["name"] = table["layer"].map(layer_name)
    high = table["value"].max()
    low = min(table["value"].min(), high - 0.05)  # Tiny differences should not fill the scale.
    order = list(map(layer_name, sorted(set(table["layer"]), reverse=True)))
    base = alt.Chart(table).encode(
        x=alt.X("k:O", title=K_TITLE, axis=alt.Axis(labelAngle=0)),
        y=alt.Y("name:O", title="Layer", sort=order, axis=alt.Axis(labelOverlap=False)),
        tooltip=[
            alt.Tooltip("name:O", title="Layer"),
            alt.Tooltip("k:O"),
            alt.Tooltip("value:Q", title=METRICS[metric], format=".3f"),
        ],
    )
    scale = alt.Scale(scheme=HEAT, domain=[low, high])
    cells = base.mark_rect(cursor="pointer").encode(
        color=alt.Color("value:Q", title=METRICS[metric], scale=scale)
    )
    numbers = base.mark_text(fontSize=11, cursor="pointer").encode(
        text=alt.Text("value:Q", format=".2f"), color=ink("value")
    )
    outline = base.mark_rect(filled=False, stroke=MARKER, strokeWidth=3).transform_filter(
        (alt.datum.layer == int(layer)) & (alt.datum.k == int(k))
    )
    cell = alt.selection_point("cell", fields=["layer", "k"], toggle=False)
    height = max(400, 16 * len(order) + 70)
    return alt.layer(cells.add_params(cell), numbers, outline).properties(height=height)


def label_heat_map(fits: pd.DataFrame, layers: pd.DataFrame, metric: str, k: int) -> Layered:
    """Every label's probe by layer. A click sets the selection `cell`."""
    place = ["label", "layer"]
    arms = curves(fits[fits["k"] == k], metric)
    controls = arms[arms["arm"].isin(CONTROLS)].groupby(place)["high"].max().rename("controls")
    table = arms.loc[arms["arm"] == "probe", [*place, "value"]]
    table = table.merge(layers[[*place, "chosen"]]).join(controls, on=place)
    table["name"] = table["layer"].map(layer_name)
    table["words"] = table["value"].map("{:.2f}".format).str.removeprefix("0")
    table["words"] = table["words"].mask(
        table["value"] <= table["controls"], "(" + table["words"] + ")"
    )
    order = list(map(layer_name, sorted(set(table["layer"]))))
    base = alt.Chart(table).encode(
        x=alt.X("name:O", title="Layer", sort=order, axis=alt.Axis(labelAngle=0)),
        y=alt.Y("label:N", title=None, sort=None, axis=names_axis()),
        tooltip=[
            "label:N",
            alt.Tooltip("value:Q", title=METRICS[metric], format=".3f"),
            alt.Tooltip("controls:Q", title="Top of the control bands", format=".3f"),
        ],
    )
    scale = alt.Scale(scheme=HEAT, domain=[0, 1])
    cells = base.mark_rect(cursor="pointer").encode(
        color=alt.Color("value:Q", title=METRICS[metric], scale=scale)
    )
    # In a deep model the numbers shrink with their cells, until only the tooltip has them.
    size = alt.expr("bandwidth('x') < 20 ? 0 : min(11, bandwidth('x') / 2.5)")
    numbers = base.mark_text(fontSize=size, cursor="pointer")
    numbers = numbers.encode(text="words:N", color=ink("value"))
    outline = base.mark_rect(filled=False, stroke=MARKER, strokeWidth=2).transform_filter(
        "datum.chosen"
    )
    cell = alt.selection_point("cell", fields=place, toggle=False)
    height = max(160, row_height(table["label"], 24) * table["label"].nunique() + 80)
    return alt.layer(cells.add_params(cell), numbers, outline).properties(height=height)


def channel_chart(channels: pd.DataFrame) -> alt.Chart:
    """One layer's dense probes in each channel of a frontier."""
    roles = {name: SUBSPACES[name] for name in ("full", "behavior", "identity", "random")}
    table = channels[["label", "subspace", "k", "draw", "f1", "roc_auc"]]
    return (
        alt.Chart(table)
        .mark_point(filled=True, size=110, opacity=0.85)
        .encode(
            alt.X(
                "f1:Q", title="F1 of a dense probe on held-out rows", scale=alt.Scale(domain=[0, 1])
            ),
            alt.Y("label:N", title=None, sort=None, axis=names_axis(grid=True, tickBand="extent")),
            dot_colours("subspace", roles),
            yOffset=alt.YOffset("subspace:N", sort=list(roles), scale=alt.Scale(paddingOuter=0.7)),
            tooltip=["subspace:N", "k:Q", alt.Tooltip("f1:Q", format=".3f")],
        )
        .properties(height=row_height(table["label"], 56) * table["label"].nunique() + 130)
    )
