"""What all configs share. One declaration gives the flags, the sidebar form and the stored JSON."""

import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from engine.core.fields import PINNED, Automatic, Encoding, Location, Parent, Preset, Shown
from engine.paths import BUNDLED_CORPUS

Marker = TypeVar("Marker")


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
    _automatic: frozenset[str] = PrivateAttr(default=frozenset(), init=False)

    preset: Annotated[Preset, Shown()] = "quick"
    """quick takes minutes on a laptop, standard is more thorough, paper is as published."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes the split and every random draw."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, mps, cuda or cuda:N. auto takes CUDA or MPS when present."""
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], Automatic()] = "float32"
    """The model's precision. A run that builds on another has that run's."""

    @model_validator(mode="wrap")
    @classmethod
    def _apply_preset(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        automatic = frozenset(name for name in cls.marked(Automatic) if given.get(name) is None)
        chosen = {name: value for name, value in given.items() if name not in automatic}
        config = validate(cls.presets.get(str(given.get("preset", "quick")), {}) | chosen)
        config._automatic = automatic
        return config

    @property
    def automatic(self) -> frozenset[str]:
        """The `Automatic` settings that the user left out, or gave as None."""
        return self._automatic

    def asked(self) -> dict[str, Any]:
        """The settings as JSON values from which the same config is made again."""
        return self.model_dump(mode="json", exclude=set(self.automatic))

    def changed(self, **settings: Any) -> Self:
        """A copy with some settings set."""
        return type(self)(**self.asked() | settings)

    @classmethod
    def marked(cls, marker: type[Marker]) -> dict[str, Marker]:
        """The fields that are annotated with a kind of marker, each with its marker."""
        return {
            name: item
            for name, field in cls.model_fields.items()
            for item in field.metadata
            if isinstance(item, marker)
        }

    def parents(self) -> dict[str, Parent]:
        """The fields in which this config names a stored run."""
        return {name: parent for name, parent in self.marked(Parent).items() if getattr(self, name)}

    @classmethod
    def defaults(cls, preset: str) -> dict[str, Any]:
        """The value of each optional field under a preset."""
        fields = cls.model_fields.items()
        plain = {name: field.default for name, field in fields if not field.is_required()}
        return plain | cls.presets.get(preset, {}) | {"preset": preset}

    @classmethod
    def path_fields(cls) -> list[str]:
        """The fields that may name a file or a folder."""
        fields = cls.model_fields.items()
        return [n for n, f in fields if PINNED in f.metadata or Location in get_args(f.annotation)]

    def paths(self) -> dict[str, Path]:
        """The files and folders that the run reads, by field."""
        named = {name: Path(getattr(self, name) or "") for name in self.path_fields()}
        return {name: path for name, path in named.items() if path.is_absolute() and path.exists()}

    @property
    def language_model(self) -> tuple[str, str | None] | None:
        """The config's own model and revision, or None if it has none or a parent supplies it."""
        return None

    @property
    def shares(self) -> int:
        """Into how many parts the run's work can be cut, for as many workers."""
        return 1

    def command(self) -> str:
        """The shell command that repeats this run."""
        words = ["layerscope", self.kind]
        for name, value in self:
            if not self._needs_flag(name):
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

    def _needs_flag(self, name: str) -> bool:
        """Whether the command must give a setting. It always names the preset and the model."""
        if any(name in parent.supplies for parent in self.parents().values()):
            return False
        if name in self.marked(Automatic):
            return name not in self.automatic
        if name == "preset" or (name == "model" and self.language_model):
            return True
        usual = self.defaults(self.preset)
        return name not in usual or getattr(self, name) != usual[name]


MODEL_SETTINGS = ("model", "revision")
MODELS = ("gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M")


class ModelConfig(RunConfig):
    """The settings of a run that names its own model."""

    model: Annotated[Location, Shown("model", suggestions=MODELS)] = "gpt2"
    """A causal language model: its name on the Hugging Face hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""

    @property
    def language_model(self) -> tuple[str, str | None] | None:
        return None if self.parents() else (self.model, self.revision)


class CorpusConfig(ModelConfig):
    """The settings of a run on unlabelled text."""

    corpus: Annotated[Location, Shown("source", suggestions=(BUNDLED_CORPUS,))] = BUNDLED_CORPUS
    """A text file, a folder of them, a table, a Hugging Face dataset, or english: about 400,000
    bundled, model-generated tokens."""
    text_column: str | None = None
    """A table's text column, by name or by its number from 1. Inferred when only one fits."""
    part: str | None = None
    """A workbook's sheet, or a dataset's config, split or config:split."""
    encoding: Encoding = "utf-8"
    """The encoding of a text file, such as cp1252 for Excel's plain CSV."""


def field_errors(error: ValidationError) -> dict[str, str]:
    """The first complaint about each field, as a sentence."""
    found: dict[str, str] = {}
    for item in error.errors():
        message = item["msg"].removeprefix("Value error, ")
        name = str(item["loc"][0]) if item["loc"] else ""
        found.setdefault(name, f"{message[0].upper()}{message[1:].rstrip('.')}.")
    return found
