"""A grid file, expanded into cells, and which of those the store has already.

[[probe]]
model = ["gpt2", "EleutherAI/pythia-70m"]    # A list gives a cell for each value,
seed = [0, 1, 2]
ks = [1, 2, 4]                               # unless the setting is a list itself:
layers = [[3, 4], ["last"]]                  # then a list of lists does.
"""

import math
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, get_origin

from filelock import BaseFileLock
from pydantic import ValidationError

from engine import paths
from engine.analyses import ANALYSES
from engine.core.config import RunConfig, field_errors
from engine.core.errors import InputError, LayerscopeError, StoreBusyError
from engine.core.fields import BUILT_IN
from engine.jobs.inputs import inputs_key
from engine.jobs.lineage import pin_parents
from engine.store import queries
from engine.text.tables import read_text

MOST_CELLS = 10_000
Report = Callable[[str], None]  # Told what is going on. It raises if the grid is cancelled.


@dataclass
class Cell:
    config: RunConfig
    title: str  # Its kind, and the settings in which it differs from its neighbours.
    key: str = ""  # Of its inputs.
    run_id: str | None = None
    error: str | None = None

    @property
    def open(self) -> bool:
        return not (self.run_id or self.error)


def read_grid(path: Path) -> list[Cell]:
    """Cells of one model lie together. A path in the file is relative to the file."""
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path.name} is not TOML: {error}.") from error
    shared = {name: value for name, value in content.items() if not _are_tables(value)}
    cells: dict[RunConfig, Cell] = {}
    for kind in (name for name in content if name not in shared):
        if kind not in ANALYSES:
            raise InputError(f"There is no analysis {kind!r}, only {', '.join(ANALYSES)}.")
        for table in content[kind] if isinstance(content[kind], list) else [content[kind]]:
            for cell in _expand(kind, shared | table, path.absolute().parent, len(cells)):
                cells.setdefault(cell.config, cell)
    if not cells:
        raise InputError(f"{path.name} has no table such as [[probe]] or [[lens]].")
    models = list(dict.fromkeys(config.language_model for config in cells))
    return sorted(cells.values(), key=lambda cell: models.index(cell.config.language_model))


def _are_tables(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)


def _expand(kind: str, table: dict[str, Any], folder: Path, so_far: int) -> Iterator[Cell]:
    config, axes = ANALYSES[kind].config, {}
    for spelt, value in table.items():
        name = spelt.replace("-", "_")
        if name not in config.model_fields:
            raise InputError(f"{kind} has no setting {spelt!r}. See `layerscope {kind} --help`.")
        listed = get_origin(config.model_fields[name].annotation) is tuple
        several = isinstance(value, list) and (
            not listed or any(isinstance(x, list) for x in value)
        )
        axes[name] = value if several else [value]
        if not axes[name]:
            raise InputError(f"In [[{kind}]], the list of {spelt} is empty.")
    if (size := so_far + math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"The grid has {size:,} cells or more; the limit is {MOST_CELLS:,}.")
    for values in product(*axes.values()):
        given = dict(zip(axes, values, strict=True))
        varied = (f"{name}={value}" for name, value in given.items() if len(axes[name]) > 1)
        title = " ".join([kind, *varied])
        for name in set(given) & set(config.path_fields()):
            if given[name] not in BUILT_IN and (folder / str(given[name])).exists():
                given[name] = folder / str(given[name])
        try:
            yield Cell(config(**given), title)
        except ValidationError as error:
            faults = " ".join(f"{name}: {text}" for name, text in field_errors(error).items())
            raise InputError(f"In {title}: {faults}") from error


def match_store(cells: list[Cell]) -> None:
    """Give each cell the stored run with the same settings, files and weights, if there is one."""
    stored = queries.runs_by_inputs()
    for cell in cells:
        try:
            cell.config = pin_parents(cell.config, queries.stored_run)
            cell.key = inputs_key(cell.config)
            cell.run_id = stored.get(cell.key)
        except (LayerscopeError, OSError) as error:
            cell.error = str(error)


def look_again(cell: Cell) -> None:
    """Match a cell with the store anew: its files may have changed, or another run it."""
    with suppress(StoreBusyError):
        match_store([cell])


def claim(cell: Cell) -> BaseFileLock:
    """The lock to hold from a cell's last look in the store until its run is stored, once."""
    return paths.lock(paths.folder("claims") / f"{cell.key[:3]}.lock")
