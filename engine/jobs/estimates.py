"""What a run will need, worked out before it starts, and the refusal of one that cannot fit."""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from engine.analyses import ANALYSES
from engine.core.config import RunConfig
from engine.core.limits import Cost, available_memory, require_disk, require_memory
from engine.jobs.inputs import model_of
from engine.jobs.lineage import FindRun
from engine.model.sizes import Sizes, model_sizes, sizes_of

if TYPE_CHECKING:
    from engine.model.model import Model

LIBRARY_BYTES = 0.9e9
START_SECONDS = 6


@dataclass(frozen=True)
class Estimate:
    """A run's memory, disk and time, with nothing cached and on this computer's CPU."""

    model_memory: float
    cost: Cost
    on_gpu: bool  # Its memory is then mostly the GPU's, which is not known before torch loads.

    @property
    def memory(self) -> float:
        return self.model_memory + self.cost.memory

    @property
    def disk(self) -> float:
        return self.cost.disk + self.cost.spare_disk

    @property
    def seconds(self) -> float:
        return START_SECONDS + self.cost.operations / product_rate()

    def __str__(self) -> str:
        seconds = self.seconds
        unit, size = next(x for x in (("h", 3600), ("min", 60), ("s", 0)) if seconds >= 1.5 * x[1])
        return (
            f"About {seconds / max(1, size):,.0f} {unit} on this CPU, {self.memory / 1e9:,.1f} GB "
            f"of memory and {max(self.disk / 1e9, 0.1):,.1f} GB of disk."
        )

    def require_room(self, folder: Path, memory: float | None = None) -> None:
        """Refuse a run that cannot fit. `memory` is by default what this process could have."""
        memory = memory or available_memory() + psutil.Process().memory_info().rss
        advice = f"The setting to cut down is {self.cost.setting}."
        if not self.on_gpu:
            require_memory(
                self.model_memory, "Choose a smaller model, or dtype bfloat16.", "model", memory
            )
            require_memory(self.memory, advice, self.cost.setting, memory)
        require_disk(self.cost.disk, folder, advice, self.cost.setting)


def estimate(config: RunConfig, find: FindRun, live: "Model | None" = None) -> Estimate:
    """What a run needs. A `live` model's weights are in memory already, and are counted there."""
    if live:
        sizes = sizes_of(live.settings)
    elif named := model_of(config, find):
        sizes = model_sizes(*named)
    else:
        sizes = Sizes()
    weights = sizes.parameters * (4 if config.dtype == "float32" else 2)
    on_gpu = live.device.type != "cpu" if live else config.device.startswith("cuda")
    return Estimate(
        LIBRARY_BYTES + weights,
        ANALYSES[config.kind].cost(config, sizes),
        on_gpu,
    )


@cache
def product_rate() -> float:
    """Floating-point operations a second in matrix products, on all cores.

    Products this small run on one thread, whose own clock stops while other work has the core. A
    large one waits for its slowest thread, and is up to ten times slower beside a browser or a run.
    """
    left = np.ones((200, 64, 64), np.float32)
    out, operations, started = left @ left[0], 0, time.thread_time()
    while (seconds := time.thread_time() - started) < 0.02:
        np.matmul(left, left[0], out=out)
        operations += 2 * left.size * 64
    return operations / seconds * (psutil.cpu_count(logical=False) or 1)
