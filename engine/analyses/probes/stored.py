"""A probe run's weights as they are stored, and the probes that follow from them."""

from typing import Literal

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from engine.activations.encoder import Encoder
from engine.analyses.probes.inputs.subject import Subject
from engine.analyses.probes.probe import Probe, Reading
from engine.analyses.probes.results import ProbeFit
from engine.core.cache import Cache, content_key
from engine.core.errors import InputError
from engine.core.outcome import Context, StoredRun
from engine.text.labelled import class_key
from engine.text.tables import listing

ARTIFACT = "probes"
NO_AND_YES = (("0", "1"), ("false", "true"))
K = int | Literal["dense"] | None


def dense_tensors(fit: ProbeFit, layer: int) -> dict[str, Tensor]:
    """A dense probe's weights, followed by its bias. The sparse ones are in the tables."""
    line = _line(fit.coefficients, fit.intercept, fit.preprocess_mean, fit.preprocess_scale)
    return {f"dense.{fit.classes.positive_label}.{layer}": line}


def input_tensors(subject: Subject, cache: Cache) -> dict[str, Tensor]:
    """What a probe must know of its input: each layer's width, its model, and any SAE."""
    space, model = subject.space, subject.model
    tensors = {f"width.{layer}": torch.tensor(width) for layer, width in space.widths.items()}
    if model:
        key = content_key("state signature", model.key)
        tensors |= cache.remember(key, lambda: {"signature": model.state_signature()})
    if space.name == "sae":
        [encoder] = space.encoders.values()
        tensors |= encoder.tensors()
        tensors["site"] = torch.tensor(list(space.site.encode()), dtype=torch.uint8)
    return tensors


def _line(coefficients: Tensor, intercept: float, mean: Tensor, scale: Tensor) -> Tensor:
    """A fit's weights on unscaled inputs, followed by its bias."""
    weight = coefficients / scale
    return torch.cat([weight, intercept - (weight @ mean)[None]])


def choose_fit(run: StoredRun, label: str | None, layer: int | None, k: K) -> pd.Series:
    """A row of `probe_fits`. Left out, they are the first label, its best layer, the largest k."""
    best = run.tables["probe_layers"].query("chosen").set_index("label")["layer"]
    labels = [name for name in best.index if label is None or class_key(name) == class_key(label)]
    if not labels:
        raise InputError(f"{run.id} probed only {listing(best.index)}.", "label")
    fits = run.tables["probe_fits"]
    fits = fits[
        (fits["label"] == labels[0]) & (fits["arm"] == ("dense" if k == "dense" else "probe"))
    ]
    if fits.empty:
        raise InputError(f"{run.id} fitted no dense probe. Run it again with dense=True.", "k")
    wanted = {
        "layer": best[labels[0]] if layer is None else layer,
        "k": fits["k"].max() if k is None else k,
    }
    if k == "dense":
        del wanted["k"]
    for name, value in wanted.items():
        if value not in set(fits[name]):
            present = listing(sorted(set(fits[name].tolist())), 30)
            raise InputError(f"{run.id} has probes only at {name} {present}.", name)
        fits = fits[fits[name] == value]
    return fits.iloc[0]


class StoredProbes:
    """Gives any sparse or dense probe of a stored run."""

    def __init__(self, run: StoredRun, _: Context | None) -> None:
        self._run, self._config = run, run.manifest["config"]
        self._saved = run.artifact(ARTIFACT) or {}
        self._classes = run.tables["probe_classes"]["label"].tolist()
        self._unit = run.tables["probe_data"]["unit"].item()

    def __call__(
        self, label: str | int | None = None, layer: int | None = None, k: K = None
    ) -> Probe:
        """The probe for a label, which needs naming only if several were probed."""
        probed = self._run.tables["probe_layers"]["label"].unique().tolist()
        if label is None and len(probed) > 1:
            raise InputError(f"Name one of the labels {listing(probed)}.", "label")
        wanted = self._default_label(probed[0]) if label is None else str(label)
        opposite = self._opposite(probed, wanted)
        fit = choose_fit(self._run, probed[0] if opposite else wanted, layer, k)
        layer, features = int(fit["layer"]), torch.tensor(fit["features"].tolist())
        line = self._line(fit) * (-1 if opposite else 1)
        width = self._width(layer)
        if self._config["frontier"]:
            features, line = torch.arange(width), self._through_channel(features, line, layer)
        encoder, site = self._encoder(layer, fit["site"])
        signature = self._saved.get("signature")
        return Probe(
            label=opposite or fit["label"],
            layer=layer,
            width=width,
            features=features,
            weight=line[:-1],
            bias=float(line[-1]),
            reading=None if self._config["matrix"] else self._reading(site),
            encoder=encoder,
            signature=None if signature is None else signature[1 + layer],
        )

    def _default_label(self, probed: str) -> str:
        """The probed class, but 1 or true if a run chose 0 or false only for being the rarer."""
        names = {class_key(name): name for name in self._classes}
        if self._config["positive_label"] is None and self._unit in ("text", "row"):
            for no, yes in NO_AND_YES:
                if set(names) == {no, yes}:
                    return names[yes]
        return probed

    def _opposite(self, probed: list[str], wanted: str) -> str | None:
        """The wanted class, if it is the unprobed one of two. Its probe is the other's, negated."""
        if len(self._classes) != 2 or len(probed) != 1 or self._unit not in ("text", "row"):
            return None
        [other] = set(self._classes) - set(probed)
        return other if class_key(other) == class_key(wanted) else None

    def _line(self, fit: pd.Series) -> Float[Tensor, " k+1"]:
        if fit["arm"] == "dense":
            name = f"dense.{self._classes.index(fit['label'])}.{fit['layer']}"
            if name not in self._saved:
                raise self._run.lacks("its dense probes")
            return self._saved[name]
        rows, place = self._run.tables["probe_features"], ["label", "layer", "k"]
        rows = rows[(rows[place] == fit[place]).all(axis=1)].sort_values("rank")
        coefficients, mean, scale = torch.tensor(
            rows[["coefficient", "mean", "scale"]].to_numpy()
        ).T
        return _line(coefficients, float(fit["intercept"]), mean, scale)

    def _width(self, layer: int) -> int:
        if f"width.{layer}" in self._saved:
            return int(self._saved[f"width.{layer}"])
        dense = self._run.tables["probe_fits"].query("arm == 'dense' and layer == @layer")
        if dense.empty:
            raise self._run.lacks("the width of its probes' input")
        return int(dense["k"].iloc[0])

    def _through_channel(self, features: Tensor, line: Tensor, layer: int) -> Tensor:
        """The same probe on the whole state. A channel is affine, so it folds into the weights."""
        releases = self._run.parents()["frontier"].fitted()
        release = releases(
            layer=layer, subspace=self._config["channel"], k=self._config["channel_k"]
        )
        center = release.project.center
        weight = release.code(center + torch.eye(len(center))).double()[:, features] @ line[:-1]
        return torch.cat([weight, line[-1:] - weight @ center.double()])

    def _encoder(self, layer: int, space: str) -> tuple[Encoder | None, str]:
        """The map to the probed features, unless they are a site's own, and the site it reads."""
        if self._config["clt"]:
            clt = self._run.parents()["clt"].fitted()
            return clt.encoder(layer), clt.reads
        if self._config["sae"]:
            if not self._saved:
                raise self._run.lacks("its SAE's encoder")
            return Encoder.from_tensors(self._saved), bytes(self._saved["site"].tolist()).decode()
        return None, "resid_post" if self._config["frontier"] else space

    def _reading(self, site: str) -> Reading:
        manifest, config = self._run.manifest, self._config
        return Reading(
            model=config["model"],
            revision=config["revision"],
            weights=manifest["weights"],
            dtype=manifest["dtype"],
            site=site,
            pool=config["pool"],
            bos=config["bos"],
            max_tokens=config["max_tokens"],
            unit=self._unit,
        )
