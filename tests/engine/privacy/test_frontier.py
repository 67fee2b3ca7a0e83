"""The frontier against brute force on plain Transformers."""

import pandas as pd
import pytest
import torch

import engine
from engine import FrontierConfig
from engine.activations.sweep import Candidates
from engine.analyses.privacy import leakage
from engine.analyses.privacy import run as frontier
from engine.analyses.privacy.building import build_releases
from engine.analyses.privacy.release import Projection, Release, Setting
from engine.analyses.privacy.report import crossover, pareto
from engine.analyses.privacy.study import grid, prepare
from engine.core.errors import CancelledError, InputError
from engine.core.outcome import Context
from engine.core.progress import Progress
from engine.model.edits import Start, last_states
from engine.model.opening import open_model
from tests.conftest import called
from tests.tiny import FAMILIES, N_TOKENS, reference

SMALL = {"ks": (4, 16), "n_calibration": 64, "n_evaluation": 20, "n_prefixes": 3, "n_random": 2}


def hooked(model, layer, ids, change=lambda states: states):
    """Logits, and the layer's output, with that output replaced."""
    block = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))[layer]
    seen = []

    def hook(_module, _inputs, output):
        seen.append(change(output))
        return seen[0]

    with block.register_forward_hook(hook):
        return model(ids).logits, seen[0]


def near(value, **slack):
    return pytest.approx(float(value), **slack)


def bos(ids, protocol):
    return torch.nn.functional.pad(ids, (int(protocol == "centered"), 0))


@pytest.mark.parametrize("protocol", ["centered", "raw"])
@pytest.mark.parametrize(("family", "layer"), [("gpt2", 1), ("gpt_neox", 0), ("llama", 2)])
def test_every_noise_free_point_equals_brute_force(tiny, context, family, layer, protocol):
    config = FrontierConfig(
        model=tiny(family), layers=[layer], protocol=protocol, noise=(), **SMALL
    )
    outcome, study = (
        called(frontier.run_frontier, config, context),
        called(prepare, config, context),
    )
    assert all(check.passed for check in outcome.checks)
    releases = build_releases(grid(config, [layer], 32), study.calibration, 0, context.cache)
    plain, first = reference(tiny(family))[0], int(protocol == "centered")

    windows = study.evaluation.tokens
    ids = bos(windows[:, :-1], protocol)
    log_p = plain(ids).logits[:, first:].log_softmax(-1)
    perplexity = lambda log_q: (-log_q.gather(2, windows[:, 1:, None]).mean()).exp()  # noqa: E731
    sweeps = []
    for row in study.prefixes.tokens:
        rows = torch.cat([row[:16].expand(N_TOKENS, -1), torch.arange(N_TOKENS)[:, None]], dim=1)
        sweeps.append((hooked(plain, layer, bos(rows, protocol))[1][:, -1], int(row[16])))

    margins = outcome.tables["frontier_margins"].groupby(list(Setting._fields))
    for point, (setting, release) in zip(
        outcome.tables["frontier_points"].itertuples(), releases.items(), strict=True
    ):
        slack = 1e-3 if setting.bits == 32 else 3e-2  # Rounding can move a value across a step.

        def change(states, release=release):
            return torch.cat([states[:, :first], release(states[:, first:], None)], dim=1)

        log_q = hooked(plain, layer, ids, change)[0][:, first:].log_softmax(-1)
        assert point.kl == near((log_p.exp() * (log_p - log_q)).sum(-1).mean(), rel=slack, abs=1e-5)
        assert point.dppl == near(perplexity(log_q) - perplexity(log_p), rel=slack, abs=0.1)
        assert point.agreement == near(
            (log_p.argmax(-1) == log_q.argmax(-1)).float().mean(), abs=0.005
        )
        assert point.kl_low <= point.kl <= point.kl_high
        for found, (states, token) in zip(
            margins.get_group(setting).itertuples(), sweeps, strict=True
        ):
            codes = release.code(states)
            distances = (codes - codes[token]).norm(dim=1).index_fill(0, torch.tensor(token), 1e9)
            assert found.margin == near(distances.min(), rel=slack, abs=1e-3)
            assert distances[found.rival_id] == near(distances.min(), rel=slack, abs=1e-3)
            assert found.recovery == (found.margin > 0)


def test_subspaces_follow_their_definitions(tiny, context):
    config = FrontierConfig(model=tiny(), layers=[0, 1], **SMALL)
    calibration = called(prepare, config, context).calibration
    windows, statistics = (
        torch.cat([part.tokens for part in calibration._parts]),
        calibration.statistics[1],
    )
    logits, states = hooked(
        reference(tiny())[0], 1, bos(windows[:, :-1], "centered"), lambda x: x.requires_grad_()
    )
    loss = torch.nn.functional.cross_entropy(logits[:, -1], windows[:, -1], reduction="sum")
    g = torch.autograd.grad(loss, states)[0][:, -1].double()
    rows = states.detach()[:, 1:].flatten(0, 1).double()
    C, S = g.T @ g / len(g), rows.T.cov(correction=0)
    torch.testing.assert_close(
        [statistics.fisher, statistics.covariance, statistics.center],
        [C, S, rows.mean(0)],
        atol=1e-4,
        rtol=1e-4,
    )

    maps = {}
    for name in ("behavior", "pca", "fisher", "random"):
        read, write = statistics.bases(name, 8, seed=0)
        maps[name] = read @ write.T
        torch.testing.assert_close(maps[name] @ maps[name], maps[name])
    assert (maps["behavior"] @ C).trace() == near(torch.linalg.eigvalsh(C)[-8:].sum(), rel=1e-4)
    assert (maps["pca"] @ S).trace() == near(torch.linalg.eigvalsh(S)[-8:].sum(), rel=1e-4)
    lost = {name: ((e := torch.eye(32) - m).T @ S @ e @ C).trace() for name, m in maps.items()}
    least = torch.linalg.eigvals(S @ C).real.sort().values[:-8].sum()
    assert lost["fisher"] == min(lost.values()) == near(least, rel=1e-3)

    noise = statistics.noise_deviation("fisher").square()
    assert noise.sum() == near(S.trace(), rel=1e-4)
    torch.testing.assert_close(
        noise * C.diagonal(), (noise * C.diagonal()).mean().expand(32), rtol=1e-3, atol=0
    )

    kept, rest = (Setting(1, name, 8, bits=4) for name in ("behavior", "identity"))
    releases = build_releases([kept, rest], calibration, 0, context.cache)
    centred = (rows - rows.mean(0)).float()
    parts = [release.project(rows.float()) for release in releases.values()]
    torch.testing.assert_close(parts[0] + parts[1], centred, atol=1e-4, rtol=0)
    steps = releases[kept].code(rows.float()) / (parts[0].abs().amax(0) / 7)
    torch.testing.assert_close(
        steps, (7 * parts[0] / parts[0].abs().amax(0)).round(), atol=1e-2, rtol=0
    )


def test_recovery_under_noise_equals_simulating_the_attacker(tiny, monkeypatch):
    monkeypatch.setattr(leakage, "NOISE_DRAWS", 4000)
    model = open_model(tiny(), None, FrontierConfig())
    candidates, prefix = Candidates(model, [1], 5), torch.tensor([0, 40, 50, 60, 70])
    shape, project = torch.logspace(-0.5, 1, 32), Projection(torch.zeros(32))
    settings = [
        Setting(1, "full", 32, noise=level, noise_shape="fisher") for level in (0.01, 0.3, 1)
    ]
    releases = {x: Release(x, project, deviation=x.noise * shape) for x in settings}
    found = leakage.prefix_leakage(candidates, prefix, 99, releases, 0, Progress())
    states, generator = (
        candidates.states(prefix, model.vocabulary)[0],
        torch.Generator().manual_seed(1),
    )
    prior = reference(tiny())[0](prefix[None]).logits[0, -1, :N_TOKENS]
    for (recovery, informed, blind), (setting, release) in zip(
        found[:, 3:], releases.items(), strict=True
    ):
        observed = release(states[99].expand(4000, -1), generator)
        misfit = torch.cdist(observed / shape, states / shape).square() / (2 * setting.noise**2)
        assert recovery == near((misfit.argmin(1) == 99).float().mean(), abs=0.03)
        assert informed == near(((prior - misfit).argmax(1) == 99).float().mean(), abs=0.03)
        assert blind == (prior.argmax() == 99)
    assert found[0, 3] == 1 and 0.02 < found[2, 3] < found[1, 3] < 0.98

    empty = Setting(1, "identity", 32)
    nothing = {
        empty: Release(empty, Projection(torch.zeros(32), torch.eye(32), torch.eye(32), True))
    }
    for token, guessed in ((int(prior.argmax()), 1), (int(prior.argmin()), 0)):
        [found] = leakage.prefix_leakage(candidates, prefix, token, nothing, 0, Progress()).tolist()
        assert found[:2] == [0, N_TOKENS - 1] and found[3:] == [0, guessed, guessed]


def test_local_attention_is_not_packed_past_its_window(tiny):
    local = {
        "attention_types": ((("local",), 3),),
        "window_size": 64,
        "max_position_embeddings": 512,
    }
    model, prefix = open_model(tiny("gpt_neo", **local), None, FrontierConfig()), torch.arange(16)
    rows = torch.cat([prefix.expand(N_TOKENS, -1), model.vocabulary[:, None]], dim=1)
    found = Candidates(model, [1], 16).states(prefix, model.vocabulary)[0]
    torch.testing.assert_close(
        found, model.read(rows, "resid_post", [1])[0][:, -1], atol=1e-3, rtol=0
    )


def test_a_tie_is_a_collision_and_no_recovery(tiny, context):
    config = FrontierConfig(
        model=tiny(), **SMALL | {"ks": [1]}, bits=[2], subspaces=["pca"], noise=[0.01]
    )
    points = called(frontier.run_frontier, config, context).tables["frontier_points"]
    assert (points["collisions"] > 100).all() and not points[["recovery", "margin_p90"]].any(
        axis=None
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_and_resumed_passes_equal_plain_ones_and_checks_pass(tiny, context, family):
    model, prefix = open_model(tiny(family), None, FrontierConfig()), torch.arange(12)
    assert model.vocabulary.tolist() == list(range(N_TOKENS))
    rows = torch.cat([prefix.expand(N_TOKENS, -1), model.vocabulary[:, None]], dim=1)
    states = model.read(rows, "resid_post", [-1, 1, 2])
    candidates = Candidates(model, [-1, 1, 2], 12)
    assert candidates.packs == (family not in ("bloom", "gemma2"))
    torch.testing.assert_close(
        candidates.states(prefix, model.vocabulary),
        torch.stack(states)[:, :, -1],
        atol=1e-3,
        rtol=0,
    )
    for layer, start in ((-1, states[0]), (1, states[1])):
        torch.testing.assert_close(
            last_states(model, rows * 0, start=Start(layer, start)), states[2], atol=1e-4, rtol=0
        )
    config = FrontierConfig(model=tiny(family), layers="embed last", subspaces="behavior", **SMALL)
    assert [check.passed for check in called(frontier.run_frontier, config, context).checks] == [
        True
    ] * 3


def test_each_self_check_can_fail():
    anchors = pd.DataFrame(
        {"subspace": ["behavior", "identity"], "dppl": 5, "margin_fraction": 0.5}
    )
    assert [c.passed for c in frontier.frontier_checks(anchors, 50, "float32")] == [False] * 3


def test_a_cancelled_run_resumes_to_the_same_numbers(tiny, context, monkeypatch):
    config, sweeps, sweep = FrontierConfig(model=tiny(), **SMALL), [], frontier.prefix_leakage
    expected = engine.query("FROM frontier_points WHERE run_id = ?", [engine.run(config)])
    monkeypatch.setattr(frontier, "prefix_leakage", lambda *a: sweeps.append(1) or sweep(*a))

    def cancel(progress):
        if len(sweeps) == 2:
            raise CancelledError

    with pytest.raises(CancelledError):
        called(frontier.run_frontier, config, Context(Progress(cancel), context.cache))
    monkeypatch.setattr(frontier, "window_utility", lambda *_: pytest.fail("utility ran again"))
    points = called(frontier.run_frontier, config, context).tables["frontier_points"]
    assert len(sweeps) == 4
    pd.testing.assert_frame_equal(
        points, expected[points.columns], check_dtype=False, check_exact=True
    )


def test_the_paper_preset_has_the_published_grid():
    config = FrontierConfig(preset="paper")
    cells = {(s.layer, s.subspace, s.k, s.bits) for s in grid(config, [6, 11], 768)}
    assert len(cells) == 2 * (3 * 4 + 1) * 5 and config.protocol == "raw"
    assert (config.n_calibration, config.n_evaluation, config.n_prefixes) == (5000, 2000, 100)


@pytest.mark.parametrize(
    ("changes", "field"),
    [({"ks": [33]}, "ks"), ({"window": 128}, "window"), ({"n_calibration": 8}, "n_calibration"),
     ({"n_calibration": 10**5}, "corpus"),
     ({"prefix_tokens": 40, "window": 32}, "prefix_tokens")],
)  # fmt: skip
def test_bad_settings_are_named(tiny, context, changes, field):
    with pytest.raises(InputError) as caught:
        called(frontier.run_frontier, FrontierConfig(model=tiny(), **SMALL | changes), context)
    assert caught.value.field == field


def test_pareto_and_crossover():
    points = pd.DataFrame(
        {"subspace": ["behavior", "identity"] * 2, "k": [8, 8, 32, 32], "kl": [3, 0.1, 0.1, 3],
         "recovery": [0.05, 1, 0.9, 0.2]}
    ).assign(layer=6, bits=32, noise=0, noise_shape="none")  # fmt: skip
    assert pareto(points, "kl", "recovery").tolist() == [True, False, True, False]
    assert crossover(points, "kl") == near(16)
