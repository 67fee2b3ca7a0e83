"""The layout of a lens's form, and its follow-up."""

from collections.abc import Iterator

from dashboard.views.inputs import FollowUp, FormLayout, Values, check_window, unused_for_corpus
from engine.paths import TOY


def _unused(values: Values) -> Iterator[str]:
    yield from unused_for_corpus(values)
    if values["model"].strip() == TOY:
        yield from ("corpus", "text_column", "part", "encoding", "revision")
    if values["checkpoint"]:
        yield from ("train_tokens", "epochs")


FORM = FormLayout(
    {
        "Fitting": ("train_tokens", "epochs", "checkpoint"),
        "Reading the text": ("text_column", "part", "encoding", "window", "eval_tokens"),
    },
    _unused,
    check_window,
)
FOLLOW_UPS = {
    "trajectory": FollowUp("Trajectory", "SELECT run_id, config ->> 'prompt' AS prompt FROM runs")
}
