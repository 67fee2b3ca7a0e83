"""The charts of a frontier run and of an inversion."""

from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts.style import NEUTRAL, ROLES, Layered, series, spread_scale
from dashboard.charts.text import (
    LINE_HEIGHT,
    PAGE_INK,
    bottom_legend,
    cell_lines,
    cell_words,
    without_bytes,
)
from engine.analyses.privacy.report import (
    crossover,
    describe,
    named_tokens,
    pareto,
    subspace_curves,
)

SUBSPACES = {
    "behavior": "result",
    "identity": "second control",
    "random": "control",
    "pca": "rival",
    "fisher": "second rival",
    "full": "ceiling",
}
TITLES = {
    "kl": "KL to the intact model (nats)",
    "dppl": "Rise in perplexity (dPPL)",
    "agreement": "Top-1 agreement",
    "margin_fraction": "Share of the full margin",
    "recovery": "Recovery of the true token",
    "informed_recovery": "Informed recovery of the token",
}
SHARES = ("agreement", "margin_fraction", "recovery", "informed_recovery")
K_TITLE = "k (directions), log scale"
STATUS = {"exact": "result", "ambiguous": "control", "failed": "second rival"}
PER_ROW = 10
CELL_WIDTH = 74  # Pixels for a cell's text, when that many share a page at a width of 1280.


def _series(table: pd.DataFrame) -> tuple[alt.Color, alt.StrokeDash]:
    present = set(table["subspace"])
    return series("subspace", {name: role for name, role in SUBSPACES.items() if name in present})


def _axis(metric: str, values: pd.Series) -> dict[str, Any]:
    if metric in SHARES:
        scale = alt.Scale(domain=[0, max(1, values.max())], padding=8, nice=False)
        return {"title": TITLES[metric], "scale": scale, "axis": alt.Axis(format=".0%")}
    return {"title": [TITLES[metric], "log-like scale"], **spread_scale(values)}


def spectrum_chart(spectrum: pd.DataFrame) -> Layered:
    """One layer's cumulative gradient energy, beside that of random directions."""
    even = spectrum.assign(energy=spectrum["rank"] / len(spectrum), subspace="random")
    table = pd.concat([spectrum.assign(subspace="behavior"), even])[["rank", "energy", "subspace"]]
    colour, dashes = _series(table)
    base = alt.Chart(table).encode(
        x=alt.X("rank:Q", title="k (directions)", scale=alt.Scale(nice=False)),
        y=alt.Y(
            "energy:Q",
            title="Share of gradient energy",
            scale=alt.Scale(domain=[0, 1]),
            axis=alt.Axis(format=".0%"),
        ),
        color=colour,
        tooltip=[alt.Tooltip("rank:Q", title="k"), alt.Tooltip("energy:Q", format=".1%")],
    )
    lines = base.mark_line().encode(strokeDash=dashes)
    return alt.layer(lines, base.mark_circle(opacity=0)).properties(height=410)


def against_k(points: pd.DataFrame, metric: str) -> Layered:
    """Noise-free points of one layer and number of bits. The band of `random` spans its draws."""
    columns = {metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
    table = subspace_curves(points)[["subspace", "k", *columns]].rename(columns=columns)
    ranked = table.query("subspace != 'full'")
    full = table.query("subspace == 'full'")
    ks = sorted(set(ranked["k"] if len(ranked) else full["k"]))
    table = pd.concat([ranked, *(full.assign(k=k) for k in ks)])
    colour, dashes = _series(table)
    scale = alt.Scale(type="log", base=2, nice=False, padding=12)
    x = alt.X("k:Q", title=K_TITLE, scale=scale, axis=alt.Axis(values=ks))
    base = alt.Chart(table).encode(x=x, color=colour)
    axis = _axis(metric, table["high"].fillna(table["value"]))
    y = alt.Y("value:Q", **axis)
    form = ".1%" if metric in SHARES else ",.3f"
    ranges = [
        alt.Tooltip(f"{name}:Q", title=name.title(), format=form)
        for name in ("value", "low", "high")
    ]
    layers = [
        base.mark_area(opacity=0.2).encode(y=alt.Y("low:Q", **axis), y2="high:Q"),
        base.mark_line(strokeWidth=2).encode(y=y, strokeDash=dashes),
        base.mark_circle(size=45, opacity=1).encode(y=y, tooltip=["subspace:N", "k:Q", *ranges]),
    ]
    if metric != "margin_fraction" and (k := crossover(points, metric)):
        mark = alt.Chart(pd.DataFrame({"k": [k], "words": [f"crossover, k ≈ {k:.0f}"]})).encode(x=x)
        layers.append(mark.mark_rule(color=NEUTRAL, strokeDash=[3, 3]))
        # Above the plot, clear of the curves, and running towards its middle.
        side: Any = "left" if k * k < ks[0] * ks[-1] else "right"
        text = mark.mark_text(color=PAGE_INK, align=side, baseline="bottom", fontSize=12)
        layers.append(text.encode(text="words:N", y=alt.value(-3)))
    return alt.layer(*layers).properties(height=410)


def margin_distributions(margins: pd.DataFrame) -> Layered:
    """Each prefix's margin per subspace, for one layer, rank and number of bits."""
    base = alt.Chart(margins).encode(
        y=alt.Y("subspace:N", title=None, sort=list(SUBSPACES)),
        color=_series(margins)[0].legend(None),
    )
    title = "Margin (L2 distance to the nearest rival)"
    tooltip = [
        alt.Tooltip("text:N", title="Prefix"),
        alt.Tooltip("token:N", title="True token"),
        alt.Tooltip("rival:N", title="Nearest rival"),
        alt.Tooltip("margin:Q", title="Margin", format=".3f"),
        alt.Tooltip("collisions:Q", title="Collisions"),
    ]
    dots = base.mark_circle(size=60, opacity=0.6).encode(
        x=alt.X("margin:Q", title=title), tooltip=tooltip
    )
    median = base.mark_tick(thickness=3, size=26).encode(x=alt.X("median(margin):Q", title=title))
    return alt.layer(dots, median).properties(height=410)


def frontier_chart(points: pd.DataFrame, cost: str, leak: str, most_kl: float) -> Layered:
    """Each release's cost in utility against its leakage. Rings mark the Pareto points."""
    loss = -points[cost] if cost == "agreement" else points[cost]
    table = points[["subspace", *TITLES]].assign(
        release=[describe(point) for point in points.itertuples()],
        best=pareto(points.assign(loss=loss), "loss", leak),
        noise=points["noise_shape"].map("{} noise".format).replace("none noise", "no noise"),
    )
    base = alt.Chart(table).encode(
        x=alt.X(f"{cost}:Q", **_axis(cost, table[cost])),
        y=alt.Y(f"{leak}:Q", **_axis(leak, table[leak])),
        tooltip=[
            alt.Tooltip("release:N", title="Release"),
            *(
                alt.Tooltip(f"{m}:Q", title=t, format=".1%" if m in SHARES else ",.3f")
                for m, t in TITLES.items()
            ),
        ],
    )
    shapes = alt.Scale(
        domain=["no noise", "isotropic noise", "fisher noise"],
        range=["circle", "square", "triangle-up"],
    )
    legend = alt.Legend(orient="bottom", title=None, symbolFillColor=NEUTRAL, columns=1)
    layers = [
        base.transform_filter("datum.best").mark_point(size=260, color=NEUTRAL, strokeWidth=1.5),
        base.mark_point(filled=True, size=70, opacity=0.85).encode(
            color=_series(table)[0].legend(orient="bottom", title=None, columns=2),
            shape=alt.Shape("noise:N", scale=shapes, legend=legend),
        ),
    ]
    if cost == "kl":
        budget = alt.Chart(pd.DataFrame({"kl": [most_kl]})).mark_rule(
            color=NEUTRAL, strokeDash=[3, 3]
        )
        layers.append(budget.encode(x=alt.X("kl:Q", **_axis(cost, table[cost]))))
    return alt.layer(*layers).properties(height=460)


def recovered_tokens(tokens: pd.DataFrame) -> Layered:
    """The recovered text, a cell per token, coloured by the search's own verdict."""
    table = named_tokens(tokens).assign(
        row=lambda table: table["position"] // PER_ROW,
        column=lambda table: table["position"] % PER_ROW,
    )
    recovered = without_bytes(table["recovered"])
    marked = recovered.where(table["correct"], "✗ " + recovered)
    table["words"] = [cell_lines(words, CELL_WIDTH) for words in marked]
    scale = alt.Scale(domain=list(STATUS), range=[ROLES[role][0] for role in STATUS.values()])
    base = alt.Chart(table).encode(
        x=alt.X(
            "column:O", axis=None, scale=alt.Scale(domain=list(range(PER_ROW)), paddingInner=0.04)
        ),
        y=alt.Y("row:O", axis=None, scale=alt.Scale(paddingInner=0.12)),
        tooltip=["token:N", "recovered:N", "status:N", "candidates:Q"],
    )
    colour = alt.Color("status:N", scale=scale, legend=bottom_legend(STATUS))
    cells = base.mark_rect().encode(color=colour)
    row = 24 + LINE_HEIGHT * (1 + int(table["words"].str.count("\n").max()))
    return alt.layer(cells, cell_words(base, alt.value("#000000"))).properties(
        width=840, height=row * table["row"].nunique() + 70
    )
