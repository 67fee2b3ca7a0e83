"""What all configs share. One declaration gives the flags, the sidebar form and the stored JSON."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from engine.core.errors import InputError
from engine.paths import BUNDLED_CORPUS, BUNDLED_SETS, TOY

Preset = Literal["quick", "standard", "paper"]
# These never mean a path. A folder of the same name is ./code.
BUILT_IN = (*BUNDLED_SETS, BUNDLED_CORPUS, TOY)
MOST_PROMPT_TOKENS = 256


@dataclass(frozen=True)
class Shown:
    """How the sidebar shows a field. A field without this is folded away."""

    widget: Literal["plain", "model", "source", "column", "file", "run"] = "plain"
    main: bool = True
    suggestions: tuple[str, ...] = ()  # For a file, its suffixes; for a run, its kind.


def _pin_path(value: str) -> str:
    """A path that exists becomes absolute, so that it means the same to a worker and later."""
    if not value.strip():
        raise ValueError("cannot be empty")
    path = os.path.expanduser(value)
    return (
        str(Path(path).resolve())
        if os.path.exists(path) and value not in BUILT_IN
        else value.strip()
    )


def _listed(value: Any) -> Any:
    """Accept one value, or text such as "1 2, 4", where a list is expected."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if isinstance(value, Iterable) else [value]


def _layer_words(value: Any) -> Any:
    words = [item.lower() if isinstance(item, str) else item for item in _listed(value)]
    for word in words:
        if (
            word not in ("all", "last", "middle", "embed")
            and not str(word).removeprefix("-").isdecimal()
        ):
            raise ValueError(f"{word!r} is not a layer number, all, last, middle or embed")
    return words


PathText = BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value)
PINNED = AfterValidator(_pin_path)
Location = Annotated[str, PathText, PINNED]
Listed = BeforeValidator(_listed)
Ascending = AfterValidator(lambda values: tuple(sorted(set(values))))
Layer = int | Literal["last", "middle", "embed"]
Layers = Annotated[
    tuple[int | Literal["all", "last", "middle", "embed"], ...],
    BeforeValidator(_layer_words),
    Field(min_length=1),
]


def resolve_layers(
    layers: Iterable[int | str], n_layers: int, embed: bool, field: str = "layers"
) -> list[int]:
    """Block numbers in order. The embedding, where the analysis has one, is -1."""
    named = {
        "all": list(range(n_layers)),
        "last": [n_layers - 1],
        "middle": [n_layers // 2],
        "embed": [-1],
    }
    found = {n for item in layers for n in (named[item] if isinstance(item, str) else [item])}
    for layer in found:
        if not -embed <= layer < n_layers:
            raise InputError(
                f"There is no layer {layer_name(layer)} here: choose from 0 to {n_layers - 1}"
                f"{', embed' if embed else ''}, middle or last.",
                field,
            )
    return sorted(found)


def layer_name(layer: int) -> str:
    return "embed" if layer == -1 else str(layer)


class RunConfig(BaseModel):
    """The settings of one run. A preset fills the fields that are not given."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )
    kind: ClassVar[str]
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    preset: Annotated[Preset, Shown()] = "quick"
    """quick takes minutes on a laptop, standard is more thorough, paper is as published."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes the split and every random draw."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, mps, cuda or cuda:N. auto takes CUDA or MPS when present."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """The model's precision."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return cls.presets.get(str(given.get("preset", "quick")), {}) | given

    @classmethod
    def defaults(cls, preset: str) -> dict[str, Any]:
        """The value of each optional field under a preset."""
        fields = cls.model_fields.items()
        plain = {name: field.default for name, field in fields if not field.is_required()}
        return plain | cls.presets.get(preset, {}) | {"preset": preset}

    @classmethod
    def path_fields(cls) -> list[str]:
        """Those that may name a file or a folder."""
        fields = cls.model_fields.items()
        return [n for n, f in fields if PINNED in f.metadata or Location in get_args(f.annotation)]

    def paths(self) -> dict[str, Path]:
        """The files and folders that the run reads, by field."""
        named = {name: Path(getattr(self, name) or "") for name in self.path_fields()}
        return {name: path for name, path in named.items() if path.is_absolute() and path.exists()}

    @property
    def language_model(self) -> tuple[str, str | None] | None:
        """The name and revision of the one that the config itself names."""
        return None

    @property
    def placement(self) -> dict[str, str]:
        return {"device": self.device, "dtype": self.dtype}

    @property
    def shares(self) -> int:
        """Into how many parts the run's work can be cut, for as many workers."""
        return 1

    def command(self) -> str:
        """The shell command that repeats this run."""
        usual = self.defaults(self.preset)
        words = ["layerscope", self.kind]
        for name, value in self:
            always = name == "preset" or (name == "model" and self.language_model)
            if not always and name in usual and value == usual[name]:
                continue
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif isinstance(value, tuple):
                words += [f"--{flag}", *map(str, value)]
            elif str(value).startswith("-"):
                words.append(f"--{flag}={value}")
            else:
                words += [f"--{flag}", str(value)]
        return shlex.join(words)


MODELS = ("gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M")


class ModelConfig(RunConfig):
    """The settings of a run that names its own model."""

    model: Annotated[Location, Shown("model", suggestions=MODELS)] = "gpt2"
    """A causal language model: its name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""

    @property
    def language_model(self) -> tuple[str, str | None] | None:
        return self.model, self.revision


class CorpusConfig(ModelConfig):
    """The settings of a run on unlabelled text."""

    corpus: Annotated[Location, Shown("source", suggestions=(BUNDLED_CORPUS,))] = BUNDLED_CORPUS
    """A text file, a folder of them, a table, a Hugging Face dataset, or english: about 400,000
    bundled, model-generated tokens."""
    text_column: str | None = None
    """A table's text column, by name or by its number from 1. Inferred when only one fits."""
    part: str | None = None
    """A workbook's sheet, or a dataset's config, split or config:split."""


def field_errors(error: ValidationError) -> dict[str, str]:
    """The first complaint about each field, as a sentence."""
    found: dict[str, str] = {}
    for item in error.errors():
        message = item["msg"].removeprefix("Value error, ")
        name = str(item["loc"][0]) if item["loc"] else ""
        found.setdefault(name, f"{message[0].upper()}{message[1:].rstrip('.')}.")
    return found
