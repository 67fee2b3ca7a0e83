"""A chart, or its data, as the bytes of a file."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import altair as alt
import pandas as pd
import vl_convert

from engine.core.spreadsheet import inert_csv
from engine.store.report import printable

WIDTH = 560  # A page's chart takes the width of its column; a file has none to take.
PNG_SCALE = 3
SUBTITLE_CHARACTERS = 90  # On one line.
NAME_BYTES = 150  # File systems allow 255.
Selection = Mapping[str, object]  # What a chart shows, such as {"Run": "Tweets", "Layer": 3}.


def titled(chart: Any, title: str, selection: Selection) -> Any:
    """A chart that says what it shows, so that it can stand alone."""
    about = " · ".join(f"{name}: {value}" for name, value in selection.items())
    lines = textwrap.wrap(printable(about), SUBTITLE_CHARACTERS)
    heading = alt.Title(title, subtitle=lines, anchor="start", fontSize=15, offset=14)
    return chart.properties(title=heading)


def file_name(title: str, selection: Selection) -> str:
    """A chart's title and selection as the stem of a file name: f1-against-k_run-tweets_layer-3."""
    parts = [title, *(f"{name} {str(value)[:40]}" for name, value in selection.items())]
    stem = "_".join(re.sub(r"\W+", "-", part.lower()).strip("-") for part in parts)
    return stem.encode()[:NAME_BYTES].decode(errors="ignore")


def _spec(chart: Any) -> dict[str, Any]:
    with alt.data_transformers.disable_max_rows():
        spec = chart.to_dict()
    return spec if "concat" in spec or "vconcat" in spec else {"width": WIDTH} | spec


def thumbnail(chart: Any) -> str:
    """A chart's marks alone, as a small SVG with no text and no background."""
    spec: dict[str, Any] = _spec(chart) | {"width": 260, "height": 190, "background": None}
    spec["config"] = {"view": {"stroke": None}}
    spec["layer"] = [layer for layer in spec["layer"] if layer["mark"]["type"] != "text"]
    for layer in spec["layer"]:
        layer["mark"]["aria"] = False
        for channel, encoding in layer["encoding"].items():
            if "field" in encoding and channel in ("x", "y"):
                encoding["axis"] = None
            elif "legend" in encoding:
                encoding["legend"] = None
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def svg(chart: Any) -> str:
    return vl_convert.vegalite_to_svg(_spec(chart), allowed_base_urls=[])


def png(chart: Any) -> bytes:
    return vl_convert.vegalite_to_png(_spec(chart), scale=PNG_SCALE, allowed_base_urls=[])


def data_of(chart: Any) -> pd.DataFrame:
    """The rows behind a chart's marks. `chart_part` numbers separate layers or panels."""
    parts = list({id(table): table for table in _tables(chart)}.values())
    if len(parts) == 1:
        return parts[0]
    numbered = []
    for n, table in enumerate(parts):
        # Where another part lacks one of these columns, plain integers would turn into floats.
        whole = dict.fromkeys(table.select_dtypes("integer"), "Int64")
        numbered.append(table.astype(whole).assign(chart_part=n))
    return pd.concat(numbered, ignore_index=True)


def _tables(chart: Any) -> list[pd.DataFrame]:
    inner = [part for name in ("layer", "concat", "vconcat") for part in getattr(chart, name, ())]
    own = [chart.data] if isinstance(chart.data, pd.DataFrame) else []
    return own + [table for part in inner for table in _tables(part)]


def csv(chart: Any) -> str:
    return inert_csv(data_of(chart))


def parquet(chart: Any) -> bytes:
    return data_of(chart).to_parquet(index=False)
