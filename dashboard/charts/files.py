"""A chart, or its data, as the bytes of a file."""

from typing import Any

import altair as alt
import pandas as pd
import vl_convert

from engine.core.spreadsheet import inert_csv

WIDTH = 560  # A page's chart takes the width of its column; a file has none to take.
PNG_SCALE = 3


def _spec(chart: Any) -> dict[str, Any]:
    with alt.data_transformers.disable_max_rows():
        spec = chart.to_dict()
    return spec if "concat" in spec else {"width": WIDTH} | spec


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
    inner = [*getattr(chart, "layer", ()), *getattr(chart, "concat", ())]
    own = [chart.data] if isinstance(chart.data, pd.DataFrame) else []
    return own + [table for part in inner for table in _tables(part)]


def csv(chart: Any) -> str:
    return inert_csv(data_of(chart))


def parquet(chart: Any) -> bytes:
    return data_of(chart).to_parquet(index=False)
