"""The layout of a frontier's form, and its follow-up."""

from dashboard.views.inputs import FollowUp, FormLayout, check_window, unused_for_corpus
from engine.analyses.privacy.config import FrontierConfig
from engine.core.errors import InputError
from engine.model.sizes import Sizes


def _check(config: FrontierConfig, model: Sizes) -> None:
    check_window(config, model)
    ranked = "ks" not in config.automatic and config.subspaces != ("full",)
    if ranked and config.ks[-1] > model.width:
        message = f"k = {config.ks[-1]} is more than the model's width of {model.width}."
        raise InputError(message, "ks")


FORM = FormLayout(
    {
        "Releases to try": ("subspaces", "ks", "bits", "noise", "noise_shapes", "n_random"),
        "How much to measure": ("n_calibration", "n_evaluation", "n_prefixes", "prefix_tokens"),
        "Reading the text": ("text_column", "part", "encoding", "window"),
    },
    unused_for_corpus,
    _check,
)
FOLLOW_UPS = {
    "invert": FollowUp(
        "Inversion",
        """
        SELECT run_id, prompt, layer, subspace, if(subspace = 'full', NULL, k) AS k, bits, noise,
            if(noise = 0, NULL, noise_shape) AS noise_shape
        FROM inversions
        """,
    )
}
