"""The charts of a transcoder run."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from dashboard.charts.style import MARKER, NEUTRAL, ROLES, Layered, series, spread_scale
from dashboard.charts.text import bottom_legend
from engine.analyses.transcoder.report import CLASSES, classed_features, own_threshold

HEIGHT = 350
CLASS_COLOURS = dict(
    zip(CLASSES, (ROLES["result"][0], ROLES["control"][0], "#b5b5b5", "#5c5c5c"), strict=True)
)
LAYER = alt.X("layer:O", title="Layer", axis=alt.Axis(labelAngle=0, labelOverlap=True))
SCORE_TITLE = "Score (nats), log scale"
SCORE_AXIS = alt.Axis(format="~g", tickCount=5, labelOverlap="greedy", labelSeparation=8)
CODES = {"support": "result", "amplitude": "second control", "hidden": "rival"}
SCORE_BINS = 40


def class_colour(colours: dict[str, str] = CLASS_COLOURS, field: str = "class") -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=bottom_legend(colours))


def _lines(table: pd.DataFrame, roles: dict[str, str], **encoding: Any) -> list[alt.Chart]:
    colour, dashes = series("series", roles)
    base = alt.Chart(table).encode(color=colour, **encoding)
    return [
        base.mark_line(strokeWidth=2).encode(strokeDash=dashes),
        base.mark_circle(opacity=1, size=36).encode(tooltip=_tooltips(table)),
    ]


def _tooltips(table: pd.DataFrame) -> list[alt.Tooltip]:
    numeric = set(table.select_dtypes("number"))
    return [
        alt.Tooltip(f"{name}:Q", format=",.4~g") if name in numeric else alt.Tooltip(f"{name}:N")
        for name in table
    ]


def error_chart(layers: pd.DataFrame) -> Layered:
    own = layers[["layer", "nmse", "active", "dead"]].assign(series="Transcoder")
    table = pd.concat([own, own[["layer"]].assign(nmse=1.0, series="The mean")])
    y = alt.Y("nmse:Q", title="Normalised MSE on held-out text")
    roles = {"Transcoder": "result", "The mean": "control"}
    return alt.layer(*_lines(table, roles, x=LAYER, y=y)).properties(height=HEIGHT)


def replacement_chart(replacements: pd.DataFrame) -> Layered:
    table = replacements.dropna(subset="layer")[["layer", "kl", "kl_low", "kl_high", "loss"]]
    names = {"clt": "By the transcoder", "mean": "By its mean"}
    table = table.assign(series=replacements["replacement"].map(names)).astype({"layer": int})
    axis = {"title": "KL (nats), log-like", **spread_scale(table["kl"])}
    roles = dict(zip(names.values(), ("result", "control"), strict=True))
    line, points = _lines(table, roles, x=LAYER, y=alt.Y("kl:Q", **axis))
    band = alt.Chart(table).mark_area(opacity=0.2)
    band = band.encode(LAYER, alt.Y("kl_low:Q", **axis), series("series", roles)[0], y2="kl_high:Q")
    return alt.layer(band, line, points).properties(height=HEIGHT)


def learning_curve(curve: pd.DataFrame) -> Layered:
    table = curve.groupby("tokens", as_index=False)["nmse"].agg(["mean", "min", "max"])
    x = alt.X("tokens:Q", title="Training tokens seen", axis=alt.Axis(format="~s", tickCount=6))
    base = alt.Chart(table).encode(x=x)
    title = "Normalised MSE on validation text"
    colour = ROLES["result"][0]
    return alt.layer(
        base.mark_area(opacity=0.2, color=colour).encode(alt.Y("min:Q", title=title), y2="max:Q"),
        base.mark_line(color=colour, point=alt.OverlayMarkDef(color=colour)).encode(
            alt.Y("mean:Q", title=title), tooltip=_tooltips(table)
        ),
    ).properties(height=HEIGHT)


def class_shares(features: pd.DataFrame) -> alt.Chart:
    table = features.groupby(["layer", "class"], observed=True).size().reset_index(name="features")
    table = table.astype({"class": str}).assign(order=lambda x: x["class"].map(CLASSES.index))
    y = alt.Y("features:Q", stack="normalize", title="Share of the layer's features")
    tooltip = ["layer:O", "class:N", alt.Tooltip("features:Q", format=",")]
    bars = alt.Chart(table).mark_bar()
    return bars.encode(
        LAYER,
        y,
        class_colour(),
        order="order:Q",
        tooltip=tooltip,
    ).properties(height=HEIGHT)


def _measured_scores(features: pd.DataFrame) -> np.ndarray:
    scores = features["score"][features["class"].isin(["scaffold", "backbone"])].to_numpy()
    return np.sort(scores)


def _score_steps(scores: np.ndarray, threshold: float) -> np.ndarray:
    ends = np.quantile(scores, [0.001, 0.999]) if len(scores) else [threshold, threshold]
    low = min(ends[0], threshold / 1.5)
    high = max(ends[1], threshold * 1.5)
    return np.geomspace(max(low, high * 1e-6), high, SCORE_BINS + 1)


def _with_threshold(chart: alt.Chart, field: str, threshold: float) -> Layered:
    rule = alt.Chart(pd.DataFrame({field: [threshold]})).mark_rule(color=MARKER, strokeWidth=2)
    return alt.layer(chart, rule.encode(x=f"{field}:Q")).properties(height=HEIGHT)


def sensitivity_chart(features: pd.DataFrame, threshold: float) -> Layered:
    scores = _measured_scores(features)
    steps = _score_steps(scores, threshold)
    shares = scores.searchsorted(steps, side="right") / max(1, len(scores))
    table = pd.DataFrame({"threshold": steps, "scaffold": shares})
    scale = alt.Scale(type="log", nice=False)
    line = alt.Chart(table).mark_line(color=CLASS_COLOURS["scaffold"], strokeWidth=2.5)
    line = line.encode(
        alt.X("threshold:Q", title="Threshold (nats), log scale", scale=scale, axis=SCORE_AXIS),
        alt.Y("scaffold:Q", title="Scaffold among measured features", axis=alt.Axis(format=".0%")),
        tooltip=_tooltips(table),
    )
    return _with_threshold(line, "threshold", threshold)


def score_histogram(features: pd.DataFrame, threshold: float) -> Layered:
    scores = _measured_scores(features)
    steps = _score_steps(scores, threshold)
    counts, _ = np.histogram(scores.clip(steps[0], steps[-1]), steps)
    table = pd.DataFrame({"score": steps[:-1], "up_to": steps[1:], "features": counts})
    bars = alt.Chart(table).mark_rect(color=NEUTRAL)
    bars = bars.encode(
        alt.X(
            "score:Q", title=SCORE_TITLE, scale=alt.Scale(type="log", nice=False), axis=SCORE_AXIS
        ),
        alt.Y("features:Q", title="Measured features"),
        x2="up_to:Q",
        y2=alt.datum(0),
        tooltip=_tooltips(table),
    )
    return _with_threshold(bars, "score", threshold)


def ablation_chart(ablations: pd.DataFrame) -> Layered:
    """The KL when a group of features is ablated, with its 95% interval."""
    table = ablations[["ablated", "features", "active", "kl", "kl_low", "kl_high"]]
    groups = table["features"].map("{:,} ".format).astype(str) + table["ablated"]
    table = table.assign(group=groups.mask(ablations["whole"], "All " + groups))
    colours = {name: CLASS_COLOURS[name] for name in CLASSES[:2]} | {"random": NEUTRAL}
    base = alt.Chart(table).encode(
        y=alt.Y("group:N", title=None, sort=None, axis=alt.Axis(labelLimit=0))
    )
    title = "KL to the intact model (nats)"
    bars = base.mark_bar().encode(
        alt.X("kl:Q", title=title), class_colour(colours, "ablated").legend(None), _tooltips(table)
    )
    whiskers = base.mark_rule(color=MARKER, strokeWidth=2)
    whiskers = whiskers.encode(alt.X("kl_low:Q", title=title), x2="kl_high:Q")
    return alt.layer(bars, whiskers).properties(height=HEIGHT)


def score_check_chart(sample: pd.DataFrame) -> Layered:
    table = sample.query("score > 0 and ablation > 0")[["layer", "feature", "score", "ablation"]]
    scale = alt.Scale(type="log", nice=False, padding=10)
    base = alt.Chart(table).encode(
        alt.X("score:Q", title=SCORE_TITLE, scale=scale, axis=SCORE_AXIS)
    )
    y: dict[str, Any] = {"title": "Real ablation (nats)", "scale": scale, "axis": SCORE_AXIS}
    equal = base.mark_line(color=NEUTRAL, strokeDash=[3, 3]).encode(alt.Y("score:Q", **y))
    dots = base.mark_circle(size=60, color=ROLES["result"][0], opacity=0.8)
    dots = dots.encode(alt.Y("ablation:Q", **y), tooltip=_tooltips(table))
    return alt.layer(equal, dots).properties(height=HEIGHT)


def of_scope(table: pd.DataFrame, scope: str) -> pd.DataFrame:
    """The hidden state is the same in both scopes, and is stored once."""
    return table[(table["scope"] == scope) | (table.get("code") == "hidden")]


def margin_chart(margins: pd.DataFrame) -> Layered:
    """Each prefix's margins, each over the median pairwise distance of its kind of code."""
    table = margins[["code", "text", "token", "rival", "margin", "relative"]]
    base = alt.Chart(table).encode(
        y=alt.Y("code:N", title=None, sort=list(CODES)),
        color=series("code", CODES)[0].legend(None),
    )
    x: dict[str, Any] = {"title": "Margin over median distance", "axis": alt.Axis(format=".0%")}
    dots = base.mark_circle(size=60, opacity=0.6)
    dots = dots.encode(alt.X("relative:Q", **x), tooltip=_tooltips(table))
    median = base.mark_tick(thickness=3, size=26).encode(alt.X("median(relative):Q", **x))
    return alt.layer(dots, median).properties(height=HEIGHT)


def hamming_chart(pairs: pd.DataFrame) -> alt.Chart:
    x = alt.X("hamming:Q", bin=alt.Bin(maxbins=30, minstep=1), title="Hamming distance")
    bars = alt.Chart(pairs[["hamming"]]).mark_bar(color=ROLES["result"][0])
    return bars.encode(x, alt.Y("count():Q", title="Sampled pairs")).properties(height=HEIGHT)


def distance_chart(pairs: pd.DataFrame) -> alt.Chart:
    free = alt.Scale(zero=False)
    dots = alt.Chart(pairs[["hamming", "amplitude"]])
    return (
        dots.mark_circle(size=14, opacity=0.35, color=ROLES["result"][0])
        .encode(
            alt.X("hamming:Q", title="Support distance (Hamming)", scale=free),
            alt.Y("amplitude:Q", title="Amplitude distance (L2)", scale=free),
        )
        .properties(height=HEIGHT)
    )


def main_charts(tables: Mapping[str, pd.DataFrame], threshold: float) -> dict[str, Any]:
    """A run's chief charts by title, all at one threshold.

    Groups were ablated at the run's own threshold, so another one leaves that chart out.
    """
    features = classed_features(tables, threshold)
    charts = {
        "Reconstruction error": error_chart(tables["clt_layers"]),
        "Feature classes": class_shares(features),
        "Scores": score_histogram(features, threshold),
        "Sensitivity to the threshold": sensitivity_chart(features, threshold),
        "Ablating groups": ablation_chart(tables["clt_ablations"]),
        "Scores against ablations": score_check_chart(tables["clt_score_checks"]),
        "Margins of the codes": margin_chart(of_scope(tables["clt_prefix_margins"], "layer")),
        "Pairwise distances": distance_chart(of_scope(tables["clt_pairs"], "layer")),
    }
    if threshold != own_threshold(tables):
        del charts["Ablating groups"]
    return charts
