"""Near copies and twins among texts, in time and memory that follow the number of words.

Two texts are alike if they share most of their words, and if those are not only a template's:

    overlap = 2 |shared words| / (|words of one| + |words of the other|)

must be high both as it stands and with each word weighted by log(texts / texts that have it).
A pair's crowd is the number of texts that share just those words. In "The city of X is in Y", two
texts share an X, and dozens a Y, so the smallest crowds are linked first.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from engine.analyses.probes.grouping.links import Ids, Links, Pairs, equal_pairs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NEAR_COPIES = "near copies"
TWINS = "texts that differ in a few words"
LEAST_OVERLAP = 0.8
OPPOSED_OVERLAP = 0.75  # For texts with different labels.
LOOSE_OVERLAP = 0.6  # Where most texts have such a partner, so that it is no accident.
LEAST_WEIGHTED_OVERLAP = 0.3
COPY_OVERLAP = 0.75  # Weighted.
CROWDS = (2, 4, 8)
MOST_TWINS = 32
MOST_VERSIONS = 12  # In a group made by links other than each text's best, which chain more easily.
# Only the start of a long text is compared, and less of it where there are very many.
MOST_CHARACTERS, FEWEST_CHARACTERS, ALL_CHARACTERS = 4000, 300, 30_000_000
MINHASH_ORDERS = 4
CHUNK_WORDS = 2**20
UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def text_links(texts: Sequence[str], classes: Ids) -> list[Links]:
    """Tiers of links between texts, the surest first."""
    plain = _plain_texts(texts)
    respelt = equal_pairs([text.replace(" ", "") for text in plain])
    tiers = [Links(NEAR_COPIES, respelt, share=0.5)]
    has_words = np.array(list(map(bool, plain)))
    rows = np.setdiff1d(np.flatnonzero(has_words), respelt[0])
    if len(rows) < 2:
        return tiers
    rows = np.array(sorted(rows.tolist(), key=plain.__getitem__))
    alike = _alike([plain[row] for row in rows])

    def pairs(some: pd.DataFrame) -> Pairs:
        return rows[some[["first", "second"]].to_numpy().T]

    first, second = classes[pairs(alike)]
    alike = alike.assign(agree=first == second)
    if len(np.unique(pairs(alike))) < len(rows) / 2:
        alike = alike[alike["overlap"] >= np.where(alike["agree"], LEAST_OVERLAP, OPPOSED_OVERLAP)]
    rare = alike[alike["crowd"] <= CROWDS[-1]]
    opposed = rare[~rare["agree"]]
    # A statement names its subject first, so an opposed text with the same start is surest.
    for some in (_best(opposed[opposed["distance"] == 1]), _best(rare)):
        tiers.append(Links(TWINS, pairs(some), most=MOST_TWINS))
    further = [opposed[opposed["changed"] <= 1], *(rare[rare["crowd"] <= n] for n in CROWDS)]
    tiers += [Links(TWINS, pairs(some), most=MOST_VERSIONS) for some in further]
    return [*tiers, Links(NEAR_COPIES, pairs(alike[alike["weighted"] >= COPY_OVERLAP]))]


def _plain_texts(texts: Sequence[str]) -> list[str]:
    """Each text's words, without case or punctuation, one space apart."""
    most = int(np.clip(ALL_CHARACTERS // len(texts), FEWEST_CHARACTERS, MOST_CHARACTERS))
    folded = [unicodedata.normalize("NFKC", text[:most]).casefold() for text in texts]
    table = {ord(character): _spaced(character) for character in set().union(*folded)}
    return [" ".join(text.translate(table).split()) for text in folded]


def _spaced(character: str) -> str:
    """Punctuation parts words. A symbol, or a letter of a script without spaces, is a word."""
    kind = unicodedata.category(character)[0]
    if kind in "PC":
        return " "
    if kind == "S" or unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS):
        return f" {character} "
    return character


def _alike(plain: list[str]) -> pd.DataFrame:
    """The alike pairs among sorted texts, with their overlaps, shared words and crowds."""
    words = _word_sets(plain)
    generator = np.random.default_rng(0)
    frequency = np.bincount(words.indices)
    weights = np.log(len(plain) / frequency)
    # A set of words is named by the sum of their random numbers, which float64 holds exactly.
    hashes = generator.integers(2**40, size=len(frequency)).astype(float)
    measures = np.stack([np.ones_like(weights), weights, hashes], axis=1)
    totals = words @ measures
    found = [*_neighbours(plain, words, frequency, totals[:, 2], generator)]
    found.append(_one_word_apart(words, hashes, totals[:, 2]))
    codes = np.concatenate([pairs.min(0) * len(plain) + pairs.max(0) for pairs in found])
    first, second = np.divmod(pd.unique(codes), len(plain))
    chunks = np.array_split(np.arange(len(first)), 1 + int(totals[first, 0].sum()) // CHUNK_WORDS)
    shared = np.concatenate([words[first[x]].multiply(words[second[x]]) @ measures for x in chunks])
    overlaps = 2 * shared[:, :2] / np.maximum(totals[first, :2] + totals[second, :2], 1e-9)
    alike = pd.DataFrame(
        {
            "first": first,
            "second": second,
            "distance": second - first,  # In alphabetical order: small where the starts agree.
            "changed": np.minimum(totals[first, 0], totals[second, 0]) - shared[:, 0],
            "overlap": overlaps[:, 0],
            "weighted": overlaps[:, 1],
            "shared": shared[:, 2],
        }
    )[(overlaps[:, 0] >= LOOSE_OVERLAP) & (shared[:, 0] >= 2)]
    crowds = _by_text(alike).groupby("shared")["text"].nunique()
    alike = alike.assign(crowd=alike["shared"].map(crowds))
    return alike[alike["weighted"] >= LEAST_WEIGHTED_OVERLAP]


def _word_sets(plain: list[str]) -> "csr_array":
    """A [text, word] matrix with a one where the text has the word."""
    from scipy.sparse import csr_array

    numbers: dict[str, int] = defaultdict(count().__next__)
    indices = np.fromiter((numbers[word] for text in plain for word in text.split()), np.int32)
    bounds = np.cumsum([0, *(text.count(" ") + 1 for text in plain)])
    words = csr_array((np.ones(len(indices), bool), indices, bounds))
    words.sum_duplicates()
    return words


def _neighbours(
    plain: list[str],
    words: "csr_array",
    frequency: np.ndarray,
    set_hashes: np.ndarray,
    generator: np.random.Generator,
) -> Iterator[Pairs]:
    """Texts that are adjacent when sorted by their starts, their ends, or random rare words."""
    orders = [np.arange(len(plain))]
    orders.append(np.array(sorted(range(len(plain)), key=lambda row: plain[row][::-1])))
    for _ in range(MINHASH_ORDERS):
        ranks = generator.exponential(size=(3, len(frequency))) * np.sqrt(frequency)
        ranks[:, frequency == 1] = np.inf  # No other text has such a word.
        keys = [np.minimum.reduceat(rank[words.indices], words.indptr[:-1]) for rank in ranks]
        orders.append(np.lexsort([set_hashes, *keys]))
    for order in orders:
        yield np.stack([order[:-1], order[1:]])


def _one_word_apart(words: "csr_array", hashes: np.ndarray, set_hashes: np.ndarray) -> Pairs:
    """Texts whose sets of words are equal, once at most one word is taken from each."""
    texts = np.arange(len(set_hashes))
    owners = np.repeat(texts, np.diff(words.indptr))
    keys = np.concatenate([set_hashes, set_hashes[owners] - hashes[words.indices]])
    order = keys.argsort(kind="stable")
    owners, equal = np.concatenate([texts, owners])[order], np.diff(keys[order]) == 0
    return np.stack([owners[:-1][equal], owners[1:][equal]])


def _by_text(alike: pd.DataFrame) -> pd.DataFrame:
    """Each pair twice, once for each of its texts."""
    return pd.concat([alike.assign(text=alike[side]) for side in ("first", "second")])


def _best(alike: pd.DataFrame) -> pd.DataFrame:
    """The pairs that share the same words as some text does with its likeliest twin."""
    ranked = _by_text(alike).sort_values(["changed", "agree", "crowd", "distance"])
    return alike[alike["shared"].isin(ranked.drop_duplicates("text")["shared"])]
