"""The charts of a frontier run and of an inversion."""

from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts.style import NEUTRAL, ROLES, Layered, series, spread_scale
from engine.analyses.privacy.report import crossover, describe, pareto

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
    "informed_recovery": "Recovery with the model's predictions too",
}
SHARES = ("agreement", "margin_fraction", "recovery", "informed_recovery")
K_TITLE = "k (directions), log scale"
STATUS = {"exact": "result", "ambiguous": "control", "failed": "second rival"}
PER_ROW = 10


def _series(table: pd.DataFrame) -> tuple[alt.Color, alt.StrokeDash]:
    present = set(table["subspace"])
    return series("subspace", {name: role for name, role in SUBSPACES.items() if name in present})


def _axis(metric: str, values: pd.Series) -> dict[str, Any]:
    if metric in SHARES:
        scale = alt.Scale(domain=[0, max(1, values.max())], padding=8, nice=False)
        return {"title": TITLES[metric], "scale": scale, "axis": alt.Axis(format=".0%")}
    return {"title": f"{TITLES[metric]}, log-like", **spread_scale(values)}


def spectrum_chart(spectrum: pd.DataFrame) -> Layered:
    """One layer's cumulative gradient energy, beside that of random directions."""
    even = spectrum.assign(energy=spectrum["rank"] / len(spectrum), subspace="random")
    table = pd.concat([spectrum.assign(subspace="behavior"), even])[["rank", "energy", "subspace"]]
    colour, dashes = _series(table)
    base = alt.Chart(table).encode(
        x=alt.X("rank:Q", title="k (directions)", scale=alt.Scale(nice=False)),
        y=alt.Y("energy:Q", title="Share of gradient energy", axis=alt.Axis(format=".0%")),
        color=colour,
        tooltip=[alt.Tooltip("rank:Q", title="k"), alt.Tooltip("energy:Q", format=".1%")],
    )
    lines = base.mark_line().encode(strokeDash=dashes)
    return alt.layer(lines, base.mark_circle(opacity=0)).properties(height=390)


def against_k(points: pd.DataFrame, metric: str) -> Layered:
    """Noise-free points of one layer and number of bits. The band of `random` spans its draws."""
    ends = [f"{metric}_{end}" if f"{metric}_low" in points else metric for end in ("low", "high")]
    table = points.groupby(["subspace", "k"], as_index=False).agg(
        value=(metric, "median"), low=(ends[0], "min"), high=(ends[1], "max")
    )
    ranked, full = table.query("subspace != 'full'"), table.query("subspace == 'full'")
    ks = sorted(set(ranked["k"] if len(ranked) else full["k"]))
    table = pd.concat([ranked, *(full.assign(k=k) for k in ks)])
    colour, dashes = _series(table)
    scale = alt.Scale(type="log", base=2, nice=False, padding=12)
    x = alt.X("k:Q", title=K_TITLE, scale=scale, axis=alt.Axis(values=ks))
    base, axis = (
        alt.Chart(table).encode(x=x, color=colour),
        _axis(metric, table["high"].fillna(table["value"])),
    )
    y, form = alt.Y("value:Q", **axis), ".1%" if metric in SHARES else ",.3f"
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
        text = mark.mark_text(color=NEUTRAL, align="left", dx=4, baseline="top")
        layers.append(text.encode(text="words:N", y=alt.value(2)))
    return alt.layer(*layers).properties(height=390)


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
    return alt.layer(dots, median).properties(height=390)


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
    return alt.layer(*layers).properties(height=420)


def recovered_tokens(tokens: pd.DataFrame) -> Layered:
    """The recovered text, a cell per token, coloured by the search's own verdict."""
    table = tokens.assign(
        row=tokens["position"] // PER_ROW,
        column=tokens["position"] % PER_ROW,
        words=tokens["correct"].map({True: "", False: "✗ "}) + tokens["recovered"].str[:12],
    )
    scale = alt.Scale(domain=list(STATUS), range=[ROLES[role][0] for role in STATUS.values()])
    base = alt.Chart(table).encode(
        x=alt.X(
            "column:O", axis=None, scale=alt.Scale(domain=list(range(PER_ROW)), paddingInner=0.04)
        ),
        y=alt.Y("row:O", axis=None, scale=alt.Scale(paddingInner=0.12)),
        tooltip=["token:N", "recovered:N", "status:N", "candidates:Q"],
    )
    colour = alt.Color("status:N", scale=scale, legend=alt.Legend(orient="bottom", title=None))
    words = base.mark_text(color="#111111", fontSize=13).encode(text="words:N")
    height = 38 * table["row"].nunique() + 70
    return alt.layer(base.mark_rect().encode(color=colour), words).properties(height=height)
