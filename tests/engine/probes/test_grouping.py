"""Near copies and twins stay on one side of the split, and templates do not chain."""

import random
import string

import numpy as np
import pandas as pd
import pytest
import torch

import engine
from engine import ProbeConfig
from engine.analyses.probes.grouping.groups import _given_groups, group_texts
from engine.analyses.probes.grouping.links import equal_pairs
from engine.analyses.probes.inputs.examples import labelled_examples
from engine.analyses.probes.inputs.partition import plan_partition
from engine.paths import BUNDLED_SETS
from engine.store.queries import run_tables
from engine.text.labelled import Labelled, labelled_rows, open_table

FEW = {"ks": (1, 4), "n_random_subsets": 0, "n_label_shuffles": 0, "n_splits": 0, "layers": [0]}


def names(n, seed=0):
    draw = random.Random(seed)
    return ["".join(draw.choices(string.ascii_lowercase, k=7)).title() for _ in range(n)]


def examples_of(rows, groups=None, **others):
    """Each row is a text, its label and anything else."""
    texts, labels = [row[0] for row in rows], [str(row[1]) for row in rows]
    others = {name: list(map(str, cells)) for name, cells in others.items()}
    lines = list(range(len(rows)))
    data = Labelled(texts, labels, groups, lines, ("text", "label", None), len(rows), [], others)
    return labelled_examples([data], torch.tensor(pd.Series(texts).factorize()[0]), "text")


def shuffled(rows):
    return random.Random(1).sample(rows, len(rows))


def respelt(n=100):
    texts = labelled_rows(open_table("sentiment")).texts[:n]
    draw = random.Random(0)
    labels = [draw.random() < 0.5 for _ in texts]
    return [
        (copy, labels[n], n)
        for n, text in enumerate(texts)
        for copy in (text, text.upper() + "!!", "  ".join(text.split()).rstrip("."))
    ]


def edited():
    return [
        (copy, label, n)
        for text, label, n in respelt()[::3]
        if len(text.split()) >= 7
        for copy in (text, text[:9] + "x" + text[9:], f"Well, {text}", text.rsplit(" ", 1)[0])
    ]


def cities(n=300, n_countries=30, verbs=("is",)):
    """A false statement names the next country. Every third country has two words."""
    countries = [
        f"{name} {name[::-1]}" if n % 3 == 0 else name
        for n, name in enumerate(names(n_countries, 1))
    ]
    return [
        (f"The city of {city} {verb} in {countries[(n + false) % n_countries]}.", false ^ v, n)
        for n, city in enumerate(names(n))
        for false in (0, 1)
        for v, verb in enumerate(verbs)
    ]


def comparisons():
    return [
        (f"{a} is larger than {b}.", a > b, (min(a, b), max(a, b)))
        for a in range(40)
        for b in range(40)
        if a != b
    ]


def agreement():
    draw, nouns, verbs = random.Random(0), names(40), names(20, 1)
    frames = {(*draw.sample(nouns, 3), draw.choice(verbs)) for _ in range(400)}
    return [
        (f"The {a} near the {b} {verb}{ending} a {c}.", ending, (a, b, c, verb))
        for a, b, c, verb in sorted(frames)
        for ending in ("", "s")
    ]


def unspaced():
    draw = random.Random(0)
    texts = ["".join(chr(0x4E00 + draw.randrange(900)) for _ in range(12)) for _ in range(60)]
    return [(x, v, n) for n, t in enumerate(texts) for v, x in enumerate((t, f"{t[:5]}不{t[5:]}"))]


KINDS = {
    "respelt": respelt,
    "edited": edited,
    "cities": cities,
    "few cities": lambda: cities(12, 12),
    "capitals": lambda: cities(100, 100),
    "rare countries": lambda: cities(200, 100),
    "negated": lambda: cities(verbs=("is", "is not")),
    "comparisons": comparisons,
    "agreement": agreement,
    "unspaced": unspaced,
}


@pytest.mark.parametrize("order", [list, shuffled])
@pytest.mark.parametrize("kind", KINDS)
def test_copies_and_twins_are_found_in_the_texts_and_the_split_stays_even(kind, order):
    rows = order(KINDS[kind]())
    partition = plan_partition(ProbeConfig(), examples_of(rows))
    found = pd.DataFrame({"family": [row[2] for row in rows], "group": partition.groups})
    assert found.groupby("family")["group"].nunique().max() == 1
    assert found["group"].nunique() >= found["family"].nunique() / 2
    assert len(partition.split.test) / len(rows) == pytest.approx(0.3, abs=0.05)
    assert "Kept on one side" in partition.notes[0]


@pytest.mark.parametrize(
    "rows",
    [
        [(f"Item number {n} is ready.", n % 2) for n in range(200)],
        [(f"{a} is near {b}.", (a + b) % 2) for a in range(30) for b in range(30, 60)],
        [(f"Is it balanced? {n:b}".replace("0", "(").replace("1", ")"), n % 2) for n in range(99)],
        [(f"Send the sum at once to our new account {n}", 1) for n in range(20)]
        + [(f"{name} said hello", 0) for name in names(980)],
    ],
)
def test_a_template_alone_groups_nothing(rows):
    assert len(group_texts(ProbeConfig(), examples_of(rows)).groups.unique()) == len(rows)


@pytest.mark.parametrize("name", BUNDLED_SETS)
def test_ordinary_texts_are_hardly_grouped(name):
    data = labelled_rows(open_table(name))
    groups = group_texts(ProbeConfig(), examples_of([*zip(data.texts, data.labels, strict=True)]))
    assert len(groups.groups.unique()) >= 0.98 * len(data.texts)


def test_only_a_column_that_marks_twins_groups_rows():
    draw, order = random.Random(0), shuffled(list(range(400)))
    rows = [(text, n % 2) for text, n in zip(names(400), order, strict=True)]
    decoys = {
        "source": [n // 100 for n in order],
        "topic": [n // 20 for n in order],
        "follows": [(n % 2, n // 8) for n in order],
        "length": [draw.randrange(150) for _ in order],
        "id": order,
    }
    assert not group_texts(ProbeConfig(), examples_of(rows, **decoys)).notes
    examples = examples_of(rows, **decoys, city=[n // 2 for n in order])
    found = group_texts(ProbeConfig(), examples)
    assert np.array_equal(equal_pairs(found.groups.numpy()), equal_pairs(examples.others["city"]))
    assert "'city' (400 rows)" in found.notes[0]
    assert not group_texts(ProbeConfig(group_column="none"), examples).notes
    paraphrases = examples_of(rows, pairID=[(n % 2, n // 4) for n in order])
    assert len(group_texts(ProbeConfig(), paraphrases).groups.unique()) == 200


def test_given_groups_keep_the_numbering_that_stored_splits_were_drawn_with():
    draw = np.random.default_rng(0)
    ties, expected = [draw.integers(900, size=200), draw.integers(80, size=200)], np.arange(200)
    for values in ties:
        for row, value in enumerate(values):
            expected[expected == expected[row]] = expected[values.tolist().index(value)]
    assert _given_groups(200, list(map(equal_pairs, ties))).tolist() == expected.tolist()


def disjoint(tables):
    return tables["checks"].set_index("name").at["split_is_disjoint", "passed"]


@pytest.mark.parametrize("battery", [False, True])
def test_the_check_sees_near_copies_that_a_flag_parts(tiny, tmp_path, battery):
    path = tmp_path / "copies.csv"
    pd.DataFrame([row[:2] for row in respelt(30)], columns=["text", "label"]).to_csv(
        path, index=False
    )
    settings = FEW | {"model": tiny(), "data": path, "battery": battery, "text_column": "text"}
    tables = run_tables(engine.run(ProbeConfig(**settings)), "probe")
    account = tables["probe_data"].iloc[0]
    assert not set((account["train_lines"] - 2) // 3) & set((account["test_lines"] - 2) // 3)
    assert disjoint(tables) and "near copies (90 rows)" in " ".join(tables["notes"]["note"])
    for flag in ("keep_similar_together", "keep_duplicates_together"):
        loose = ProbeConfig(**settings, **{flag: False})
        assert not disjoint(run_tables(engine.run(loose), "probe"))


@pytest.mark.parametrize(("width", "jitter"), [(200, 1e-6), (200, 0.02), (12, 1e-6)])
def test_jittered_rows_of_a_matrix_stay_together(tmp_path, width, jitter):
    draw = np.random.default_rng(0)
    X = draw.normal(size=(100, width)) * (np.arange(width) % 4 == 0)  # Most columns are dead.
    X = X.repeat(3, axis=0) + jitter * draw.normal(size=(300, width)) * (X[0] != 0)
    X += 1e-7 * draw.normal(size=X.shape)
    np.savez(tmp_path / "a.npz", X=X, y=draw.integers(2, size=100).repeat(3))
    tables = run_tables(engine.run(ProbeConfig(matrix=tmp_path / "a.npz", **FEW)), "probe")
    account = tables["probe_data"].iloc[0]
    assert not set(account["train_lines"] // 3) & set(account["test_lines"] // 3)
    assert "300 rows are in 100 groups" in tables["notes"]["note"].item() and disjoint(tables)
    loose = ProbeConfig(matrix=tmp_path / "a.npz", keep_similar_together=False, **FEW)
    assert not disjoint(run_tables(engine.run(loose), "probe"))
