"""The layout of a probe's form, and its follow-up."""

from collections.abc import Iterator

from dashboard.views.inputs import FollowUp, FormLayout, Values, unused_reading
from engine.analyses.probes.config import ProbeConfig
from engine.core.errors import InputError
from engine.core.fields import resolve_layers
from engine.model.sizes import Sizes

MODEL_ONLY = ("model", "revision", "dtype", "site", "layers", "max_tokens", "bos", "battery")


def _unused(values: Values) -> Iterator[str]:
    yield from unused_reading(values["data"])
    if values["matrix"]:
        yield from (*MODEL_ONLY, "clt", "sae", "frontier")
    elif values["clt"] or values["sae"] or values["frontier"]:
        yield "site"
    if values["matrix"] or not values["frontier"]:
        yield from ("channel", "channel_k")
    if values["battery"] and not values["matrix"]:
        yield from ("label_column", "more_labels")


def _check(config: ProbeConfig, model: Sizes) -> None:
    site = "resid_post" if config.frontier else config.site
    resolve_layers(config.layers, model.n_layers, embed=site == "resid_post" or bool(config.sae))
    width = model.mlp_width if site == "mlp_post" else model.width
    if "ks" not in config.automatic and not (config.clt or config.sae) and config.ks[-1] > width:
        raise InputError(f"k = {config.ks[-1]} is more than the {width} coordinates here.", "ks")
    if "channel_k" not in config.automatic and config.channel_k >= model.width:
        raise InputError(f"It must be below the model's width of {model.width}.", "channel_k")


FORM = FormLayout(
    {
        "The probes": ("ks", "selector", "positive_label", "pool", "preprocess", "l2_strength"),
        "Controls and intervals": ("n_random_subsets", "n_label_shuffles", "dense", "n_splits"),
        "The split": (
            "test_fraction",
            "n_validations",
            "keep_duplicates_together",
            "keep_similar_together",
        ),
        "Reading the text": ("part", "encoding", "trim", "max_tokens", "max_examples", "bos"),
        "Other features to probe": ("clt", "sae", "frontier", "channel", "channel_k", "matrix"),
    },
    _unused,
    _check,
)
FOLLOW_UPS = {
    "neurons": FollowUp(
        "Neurons", "SELECT run_id, label, layer, len(features) AS k FROM neuron_data"
    )
}
