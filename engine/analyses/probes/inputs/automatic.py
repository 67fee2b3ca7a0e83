"""Fitting the settings that the user left out to the model, the data and a parent run."""

import math
from dataclasses import dataclass, field
from typing import Any

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.inputs.spaces import site_widths
from engine.core.outcome import StoredRun
from engine.model.sites import Shape

ENOUGH_EXAMPLES = 5000  # From here on, one validation split is steady enough.


@dataclass
class Settling:
    """A config whose automatic settings are being fitted, and a record of those that changed."""

    config: ProbeConfig
    settled: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def to_model(self, shape: Shape, parent: StoredRun | None) -> None:
        config = self.config
        most = min(config.max_tokens, shape.context - config.bos)
        self._settle("max_tokens", most, "the model's context is no longer")
        if parent and config.frontier:
            rank = config.channel_k if config.channel_k < shape.d_model else shape.d_model // 2
            gradients = parent.manifest["config"]["n_calibration"]
            reason = f"the model's width is {shape.d_model}, and there are {gradients} gradients"
            self._settle("channel_k", min(rank, gradients), reason)
        elif not (parent or config.sae or all(site_widths(config, shape, config.site).values())):
            self._settle("site", "resid_post", "this model has no single layer of MLP neurons")

    def to_data(self, n_examples: int, width: int) -> None:
        ks = tuple(k for k in self.config.ks if k <= width)
        self._settle("ks", ks, f"there are only {width} coordinates")
        count = min(self.config.n_validations, math.ceil(ENOUGH_EXAMPLES / n_examples))
        self._settle("n_validations", count, f"{n_examples:,} examples need no more")

    def _settle(self, name: str, value: Any, reason: str) -> None:
        if name in self.config.automatic and value != getattr(self.config, name):
            self.config = self.config.changed(**{name: value})
            self.settled[name] = value
            shown = ", ".join(map(str, value)) if isinstance(value, tuple) else value
            self.notes.append(f"Set {name} to {shown}: {reason}.")
