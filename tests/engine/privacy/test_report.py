"""The frontier's sentence says what its rows say."""

import re

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from engine.analyses.privacy.report import budget_answer

SHARE = st.integers(0, 100).map(lambda n: n / 100)
ROWS = st.lists(st.tuples(st.integers(0, 900).map(lambda n: n / 100), SHARE, SHARE), min_size=1)


def points_of(rows):
    points = pd.DataFrame(rows, columns=["kl", "recovery", "informed_recovery"])
    release = {"subspace": "random", "k": 8, "layer": 6, "bits": 32, "noise": 0}
    rest = {"margin_fraction": 1, "recovery_low": 0, "recovery_high": 0.09, "blind_recovery": 0.3}
    return points.assign(**release, **rest, draw=points.index % 3)


@given(ROWS)
def test_the_sentence_agrees_with_every_row_and_calls_nothing_private(rows):
    words = budget_answer(points_of(rows), 0.5)
    assert "one position" in words and "private" not in words
    named = [
        (float(kl), int(share) / 100)
        for kl, share in re.findall(
            r"\(KL ([\d.]+)\): the nearest code names the true token (\d+)%", words
        )
    ]
    assert set(named) <= {row[:2] for row in rows}
    in_budget = [recovery for kl, recovery, _ in rows if kl <= 0.5]
    low = [kl for kl, recovery, _ in rows if recovery < 0.1]
    assert ("No release keeps KL" in words) == (not in_budget)
    assert ("No release brings recovery below 10%" in words) == (not low)
    if in_budget:
        assert named[0][1] == min(in_budget)
    if low and min(low) > 0.5:
        assert named[-1][0] == min(low)
