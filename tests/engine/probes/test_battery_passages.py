"""The battery reads all of a long text, in passages."""

import random

import pandas as pd

import engine
from engine.analyses.probes.inputs.examples import _ruled
from engine.text.rules import rule_labels

QUICK = {"n_random_subsets": 0, "n_label_shuffles": 0, "n_splits": 0, "ks": [1], "layers": [0]}


def test_what_comes_late_in_a_text_is_probed_and_stays_on_its_texts_side(tiny):
    draw = random.Random(0)

    def words(alphabet):
        return " ".join("".join(draw.choices(alphabet, k=4)) for _ in range(20))

    texts = pd.DataFrame({"text": [f"{words('abcdefg')} {words('0123456')}" for _ in range(20)]})
    settings = {"battery": True, "max_tokens": 16, **QUICK}
    run = engine.probe(tiny(), texts, **settings)
    assert "digit" in set(run.tables["probe_fits"]["label"])
    account = run.tables["probe_data"].iloc[0]
    assert set(account["train_lines"]).isdisjoint(account["test_lines"])
    assert (account["rows_read"], account["rows_skipped"]) == (20, 0)
    starts = engine.probe(tiny(), texts, whole_texts=False, **settings)
    assert "digit" not in set(starts.tables["probe_classes"]["label"])


def test_a_passage_that_starts_inside_quotes_has_the_labels_of_the_whole_text():
    text = 'a "b\nc "d e" f, g "h (i) j" k\nl "m'
    tokens = [(n, n + 1) for n, character in enumerate(text) if not character.isspace()]
    whole = list(rule_labels(text, tokens))
    for first in range(len(tokens)):
        assert list(_ruled(text, tokens[first : first + 5])) == whole[first : first + 5]
