"""How some runs of one kind differ. Each takes rows of the table `runs`."""

import json
from typing import Any

import pandas as pd

from engine.analyses import ANALYSES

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
        config = json.loads(run.config)
        whole = (
            ANALYSES[run.kind].config.defaults(config["preset"]) | config
        )  # Older runs have fewer.
        settings[run.run_id] = {name: _text(value) for name, value in whole.items()}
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
        changed += ["layers"] * (configs.map(lambda x: str(x["layers"])).nunique() > 1)
        changed += ["bits"] * (configs.map(lambda x: max(x["bits"])).nunique() > 1)
    return found + [f"protocol ({', '.join(changed)})".replace(" (protocol)", "")] * bool(changed)
