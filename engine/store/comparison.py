"""How some runs of one kind differ. Each takes rows of the table `runs`."""

import json
from typing import Any

import pandas as pd

# Settings that change what a run's numbers are a measurement of.
PROTOCOL = {
    *("protocol", "window", "prefix_tokens", "eval_tokens", "active", "dtype"),
    *("site", "pool", "bos", "test_fraction", "keep_duplicates_together", "positive_label"),
    *("clt", "sae", "frontier", "channel", "channel_k"),
}


def differences(runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each setting that is not the same in all, and a column for each run."""
    settings = {}
    for run in runs.itertuples():
        settings[run.run_id] = {name: _text(x) for name, x in json.loads(run.config).items()}
    table = pd.DataFrame(settings).rename_axis("setting")
    return table[table.nunique(axis=1) > 1]


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return str(float(value)).removesuffix(".0") if type(value) in (int, float) else str(value)


def incomparable(runs: pd.DataFrame) -> list[str]:
    """Which of weights, data and protocol differ."""
    found = [
        word
        for word, column in (("weights", "weights"), ("data", "data_hash"))
        if runs[column].nunique() > 1
    ]
    changed = [name for name in differences(runs).index if name in PROTOCOL]
    if runs["kind"].iloc[0] == "frontier":  # An overlay shows the first layer, at the most bits.
        configs = runs["config"].map(json.loads)
        if configs.map(lambda config: str(config["layers"])).nunique() > 1:
            changed.append("layers")
        if configs.map(lambda config: max(config["bits"])).nunique() > 1:
            changed.append("bits")
    if changed == ["protocol"]:
        found.append("protocol")
    elif changed:
        found.append(f"protocol ({', '.join(changed)})")
    return found
