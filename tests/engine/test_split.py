"""Windows of a corpus, and the sizes that are fitted to it and to the model."""

import random
import re
import shutil

import pytest
import transformers

import engine
from engine import CltConfig, FrontierConfig, LensConfig
from engine.activations.windows import SHARED_RUN, Excerpts, Part, cut_windows
from engine.analyses.lens.costs import lens_cost
from engine.analyses.lens.text import lens_text
from engine.analyses.privacy.study import fit_ranks, prepare
from engine.analyses.transcoder.text import clt_text, fit_features
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.sizing import Sizing
from engine.model.opening import open_model
from engine.model.sizes import model_sizes
from engine.store.queries import stored_run
from engine.text.corpus import Corpus, read_corpus
from tests.conftest import called
from tests.engine.text.test_corpus import TEXTS, written


@pytest.fixture
def model(tiny):
    return open_model(tiny(), None, LensConfig())


def windows_of(model, corpus, length, parts, n_training):
    return cut_windows(Excerpts(model, corpus, length), parts, n_training, seed=0)


def test_parts_share_no_document_and_no_run_of_tokens(model, tmp_path):
    """Each text comes twice, behind different words, so that no copy is exact."""
    copies = TEXTS + [f"Again, {text}" for text in TEXTS]
    corpus = read_corpus(written(tmp_path, "a.txt", "\n".join(copies)))
    test, train = windows_of(model, corpus, 40, [Part(30, 6)], 1200)
    test_runs, train_runs = (
        set(map(tuple, part.tokens.unfold(1, SHARED_RUN, 1).flatten(0, 1).tolist()))
        for part in (test, train)
    )
    assert test_runs.isdisjoint(train_runs)
    assert set(test.documents.tolist()).isdisjoint(train.documents.tolist())
    assert len(train.tokens.unique(dim=0)) == 1200 and len(test.documents.unique()) == 5
    assert windows_of(model, corpus, 40, [Part(30, 6)], 5)[0].tokens.equal(test.tokens)


def test_stored_frontiers_get_the_windows_of_their_release(model):
    """A follow-up cuts its parent's corpus again. These values are those of version 0.2.0."""
    excerpts = Excerpts(model, read_corpus("english"), 33)
    parts = cut_windows(excerpts, [Part(5, 1), Part(32, 1)], 256, seed=0)
    assert excerpts.data_hash == "5e0b2e56c86898125f167be144a44888"
    assert content_key(*(part.tokens for part in parts)) == "544c0dd87282ff085e7bdc86e8138c1e"


def test_long_documents_are_sampled_widely_and_only_the_sample_is_tokenised(model, monkeypatch):
    draw = random.Random(0)
    words = " ".join(TEXTS).split()
    documents = [" ".join(draw.choices(words, k=10_000)) for _ in range(100)]
    tokenised, encode = [], model.encode
    monkeypatch.setattr(model, "encode", lambda texts: tokenised.extend(texts) or encode(texts))
    test, train = windows_of(model, Corpus("long", documents, []), 128, [Part(16, 2)], 512)
    assert len(train) == 512 and len(train.documents.unique()) > 25
    assert set(test.documents.tolist()).isdisjoint(train.documents.tolist())
    assert sum(map(len, tokenised)) < sum(map(len, documents)) / 15


def test_a_models_own_special_tokens_end_documents(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens("[END]", special_tokens=True)
    tokenizer.save_pretrained(folder)
    model = open_model(str(folder), None, LensConfig())
    excerpts = Excerpts(model, Corpus("ends", ["[END]".join(TEXTS[:9])], []), 16)
    assert excerpts.documents == TEXTS[:9] and "8 separator(s): '[END]'" in excerpts.notes[0]


def test_documents_shorter_than_a_window_are_joined_and_not_lost(model):
    stories = [text[:100] for text in TEXTS]
    excerpts = Excerpts(model, Corpus("short", stories, []), 100)
    assert "\n".join(excerpts.documents) == "\n".join(stories) and "60 became" in excerpts.notes[0]
    assert len(cut_windows(excerpts, [], 20, seed=0)[0]) == 20


@pytest.mark.parametrize("characters", [30, 2500])
@pytest.mark.parametrize(
    "sizes", [{}, {"train_tokens": 20_000}, {"eval_tokens": 9000}, {"window": 8}], ids=str
)
def test_a_small_corpus_is_told_a_size_that_is_enough(model, tmp_path, characters, sizes):
    def split(text):
        corpus = read_corpus(written(tmp_path, "a.txt", text))
        return lens_text(Sizing(LensConfig(**sizes)), model, corpus, 128)

    text = "\n".join(TEXTS)
    with pytest.raises(InputError, match="too few") as caught:
        split(text[:characters])
    enough = int(re.search(r"([\d,]+) are enough", str(caught.value))[1].replace(",", ""))
    [ids] = model.encode([text])
    assert len(split(model.decode(ids[:enough])).training) > 0


def test_shifted_copies_do_not_count_as_more_text(model, tmp_path):
    looped = read_corpus(written(tmp_path, "loop.txt", " ".join(TEXTS[:8] * 60)))
    with pytest.raises(InputError, match="does not repeat.*lower or leave out train_tokens"):
        lens_text(Sizing(LensConfig(train_tokens=32_000)), model, looped, 128)


@pytest.fixture
def book(tmp_path):
    return written(tmp_path, "book.txt", "\n".join(TEXTS[:45]))


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_settled_sizes_give_the_same_windows_again(model, context, book, preset):
    corpus, shape = read_corpus(book), model.shape(context.cache)
    for kind, text_of, limits in ((LensConfig, lens_text, 128), (CltConfig, clt_text, shape)):
        sizing = Sizing(kind(preset=preset))
        first = text_of(sizing, model, corpus, limits)
        again = Sizing(kind(**sizing.config.model_dump()))
        second = text_of(again, model, corpus, limits)
        assert {"train_tokens", "eval_tokens"} <= set(sizing.settled) and not again.settled
        assert first.training.tokens[:, :-1].numel() == sizing.config.train_tokens
        assert first.training.tokens.equal(second.training.tokens)
        assert first.held_out[0].tokens.equal(second.held_out[0].tokens)


def test_a_default_lens_runs_on_a_small_book_and_repeats_from_its_stored_config(tiny, book):
    first = stored_run(engine.run(LensConfig(model=tiny(), corpus=book, epochs=0)), "lens")
    stored, tables = first.manifest["config"], first.tables
    assert stored["train_tokens"] == tables["lens_data"]["train_tokens"].item() < 65_536
    notes = " ".join(tables["notes"]["note"])
    assert "Set window to 127 instead of 128" in notes and "Set train_tokens to" in notes
    second = stored_run(engine.run(LensConfig(**stored)), "lens").tables
    assert second["lens_layers"]["kl"].equals(tables["lens_layers"]["kl"])


def test_a_default_frontier_fits_a_narrow_model_and_a_small_book(tiny, book):
    config = FrontierConfig(model=tiny(), corpus=book, subspaces=["behavior"], noise=[], bits=[32])
    run = stored_run(engine.run(config), "frontier")
    assert run.manifest["config"]["ks"] == [2, 4, 8, 16]
    assert run.manifest["config"]["n_calibration"] < 2048
    assert set(run.tables["frontier_points"]["k"]) == {2, 4, 8, 16}


def test_a_frontiers_settled_sizes_give_the_same_calibration(tiny, context, book):
    first = called(prepare, FrontierConfig(model=tiny(), corpus=book, preset="paper"), context)
    second = called(prepare, FrontierConfig(**first.config.model_dump()), context)
    assert {"n_calibration", "n_evaluation"} <= set(first.settled)
    assert first.calibration.key == second.calibration.key and not second.settled


@pytest.mark.parametrize(
    ("given", "width", "settled"),
    [
        ({}, 768, {}),
        ({}, 128, {"ks": (8, 16, 32, 64)}),
        ({"n_calibration": 100}, 768, {"ks": (8, 16, 32, 64)}),
        ({"ks": [3000]}, 4096, {"n_calibration": 3000}),
    ],
)
def test_ranks_fit_the_width_and_the_gradients(given, width, settled):
    sizing = Sizing(FrontierConfig(**given))
    fit_ranks(sizing, width)
    assert sizing.settled == settled


@pytest.mark.parametrize(
    ("given", "settled"),
    [({}, {}), ({"features": 16}, {"active": 24}), ({"active": 6000}, {"features": 4000})],
)
def test_features_and_active_fit_each_other(model, context, given, settled):
    sizing = Sizing(CltConfig(**given))
    fit_features(sizing, model.shape(context.cache))
    assert sizing.settled == settled


@pytest.mark.parametrize(
    ("name", "value"),
    [("window", 128), ("intervention_tokens", 1000), ("n_prefixes", 9), ("n_positions", 600)],
)
def test_a_size_that_was_set_is_refused_and_never_cut(model, context, book, name, value):
    sizing = Sizing(CltConfig(eval_tokens=512, **{name: value}))
    with pytest.raises(InputError, match=f"Set {name} to at most") as caught:
        clt_text(sizing, model, read_corpus(book), model.shape(context.cache))
    assert caught.value.field == name


def test_automatic_held_out_text_makes_room_for_a_size_that_was_set(model, context, book):
    sizing = Sizing(CltConfig(intervention_tokens=4000))
    text = clt_text(sizing, model, read_corpus(book), model.shape(context.cache))
    assert text.held_out[0].tokens[:, :-1].numel() >= 4000


def test_the_cost_follows_a_size_that_will_shrink(tiny, book):
    sizes = model_sizes(tiny(), None)
    shrinking = lens_cost(LensConfig(corpus=book, preset="paper"), sizes)
    fixed = lens_cost(LensConfig(corpus=book, preset="paper", train_tokens=65_536_000), sizes)
    assert shrinking.operations < fixed.operations / 1000
