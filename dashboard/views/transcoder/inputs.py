"""The layout of a transcoder's form, and its follow-up."""

from collections.abc import Iterator

from dashboard.views.inputs import FollowUp, FormLayout, Values, check_window, unused_for_corpus


def _unused(values: Values) -> Iterator[str]:
    yield from unused_for_corpus(values)
    if values["checkpoint"]:
        yield from ("features", "active", "train_tokens", "epochs")


FORM = FormLayout(
    {
        "Training": ("train_tokens", "epochs", "checkpoint"),
        "Scoring the features": ("eval_tokens", "intervention_tokens", "threshold", "min_fires"),
        "Support codes": ("code_layer", "n_positions", "n_prefixes"),
        "Reading the text": ("text_column", "part", "encoding", "window"),
    },
    _unused,
    check_window,
)
FOLLOW_UPS = {"graph": FollowUp("Graph", "SELECT run_id, prompt FROM graphs", "Attribution graph")}
