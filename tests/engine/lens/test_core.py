"""The lens maths, against direct formulas and a generic optimiser."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn.functional import cross_entropy, layer_norm

import engine
from engine.analyses.lens import objective
from engine.analyses.lens.assess import HeldOut, assess
from engine.analyses.lens.fit import fit_translators
from engine.analyses.lens.lens import Lens
from engine.core.progress import Progress
from engine.model.head import Head
from engine.numerics.intervals import mean_and_interval


def problem(n=3000, width=8, classes=5, seed=0):
    """Three layers, the first two noisy affine images of the last, and a linear head."""
    generator = torch.Generator().manual_seed(seed)
    draw = lambda *shape: torch.randn(*shape, generator=generator)  # noqa: E731
    final = draw(n, width)
    layers = [(final + s * draw(n, width)).tanh() @ draw(width, width) + 3 for s in (1.0, 0.3)]
    head = torch.nn.Linear(width, classes)
    head.weight.data, head.bias.data = draw(classes, width), draw(classes)
    return torch.stack([*layers, final]), head


def true_kl(head, final, guess):
    return kl_divergence(Categorical(logits=head(final)), Categorical(logits=head(guess)))


def test_the_report_equals_direct_formulas_and_leaves_the_head_alone():
    states, head = problem()
    train, test = states[:, :2700], states[:, 2700:]
    targets, before = torch.arange(300) % 5, head.weight.clone()
    report = engine.fit_tuned_lens(list(train), list(test), head, targets=targets)
    assert torch.equal(head.weight, before) and head.weight.grad is None
    head.requires_grad_(False)
    for row in report.layers.itertuples():
        state = test[row.layer]
        if row.lens == "tuned":
            state = (
                state @ report.translators.weight[row.layer].T + report.translators.bias[row.layer]
            )
        logits = head(state)
        expected = [
            true_kl(head, test[-1], state).mean(),
            Categorical(logits=logits).entropy().mean(),
            (logits.argmax(1) == head(test[-1]).argmax(1)).float().mean(),
            cross_entropy(logits, targets),
        ]
        assert [row.kl, row.entropy, row.agreement, row.loss] == pytest.approx(
            torch.stack(expected).tolist(), abs=1e-4
        )
        assert row.kl_low <= row.kl <= row.kl_high
    means = report.layers.query("layer < 2").groupby("lens", sort=False)["kl"].mean()
    assert report.means["kl"].tolist() == pytest.approx(means.tolist(), rel=1e-5)
    assert [check.passed for check in report.checks] == [True] * 3


def test_the_fit_comes_close_to_the_optimum_that_lbfgs_finds():
    states, head = problem(12_000)
    head.requires_grad_(False)
    train, test = states[:, :10_000], states[:, 10_000:]
    ridge, full = (engine.fit_tuned_lens(train, test, head, epochs=n) for n in (0, 20))
    parameters = torch.zeros(9, 8, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=300, line_search_fn="strong_wolfe")
    translate = lambda x: (x - 3) @ parameters[:8] + parameters[8]  # noqa: E731

    def closure():
        optimizer.zero_grad()
        loss = true_kl(head, train[-1], translate(train[0])).mean()
        loss.backward()
        return loss

    optimizer.step(closure)
    best = true_kl(head, test[-1], translate(test[0])).mean().item()
    start, end = (
        r.layers.query("lens == 'tuned' and layer == 0")["kl"].item() for r in (ridge, full)
    )
    assert end < 1.02 * best < start


def test_ridge_over_shards_equals_least_squares():
    states, head = problem(20_000)
    with torch.no_grad():
        fit = fit_translators(states.split(3000, 1), 20_000, states[:, :99], head, 0, 0, Progress())
    design = torch.cat([states[1], torch.ones(20_000, 1)], dim=1).double()
    expected = design @ torch.linalg.lstsq(design, states[-1].double()).solution
    predicted = fit.translators(states[1], 1)
    assert (predicted - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("finish", [lambda x: x, lambda x: 8 * torch.tanh(x / 8)])
def test_the_sampled_gradient_follows_the_exact_one(finish, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    weight, final, noise = (torch.randn(n, 16, generator=generator) for n in (20_000, 64, 64))
    head = Head(lambda x: layer_norm(x, [16]), 0.6 * weight, torch.zeros(20_000), finish)
    output = (final + noise).requires_grad_()
    [exact] = torch.autograd.grad(true_kl(head, final, output).sum(), output)

    sampled = [objective.Objective(head, final, generator) for _ in range(30)]
    assert len(sampled[0]._head.weight) < 8000
    mean = torch.stack([o.gradient(output.detach()) for o in sampled]).mean(0)
    assert (mean - exact).norm() < 0.05 * exact.norm()
    assert sampled[0].gradient(final.clone()).abs().max() < 1e-5

    monkeypatch.setattr(objective, "SAMPLED_TOKENS", 10**6)
    whole = objective.Objective(head, final, generator).gradient(output.detach())
    torch.testing.assert_close(whole, exact, atol=1e-4, rtol=1e-4)


def test_each_self_check_can_fail(monkeypatch):
    states, head = problem(200)
    head.requires_grad_(False)
    good = engine.fit_tuned_lens(states, states, head).translators

    def failed(lens, output=None):
        test = HeldOut([states], torch.arange(200), None, output)
        checks = assess(lens, [], test, head, range(3), 0, Progress()).checks
        return [check.name for check in checks if not check.passed]

    assert failed(good, head(states[-1])) == []
    assert failed(Lens.identity(3, 8)) == ["fitting_lowers_kl"]
    assert failed(good, 2 * head(states[-1])) == ["last_layer_is_final"]
    moved = Lens(good.weight, good.bias + torch.tensor([0, 0, 1])[:, None])
    assert failed(moved) == ["last_layer_is_final"]
    monkeypatch.setattr(Lens, "identity", lambda *_, **__: Lens(good.weight / 2, good.bias))
    assert failed(good) == ["untrained_ties_logit"]


def test_a_head_left_in_training_mode_fails_the_tie():
    states, head = problem(200)
    with torch.random.fork_rng():
        report = engine.fit_tuned_lens(
            states, states, torch.nn.Sequential(torch.nn.Dropout(), head)
        )
    assert not {check.name: check.passed for check in report.checks}["untrained_ties_logit"]


def test_intervals_resample_documents_not_tokens():
    values = torch.randn(100, generator=torch.Generator().manual_seed(0))
    documents = torch.arange(100).repeat_interleave(50)
    mean, low, high = mean_and_interval(values[documents], documents, seed=0).tolist()
    assert mean == pytest.approx(values.mean().item())
    assert (high - low) / 2 == pytest.approx(1.96 * np.std(values.numpy()) / 10, rel=0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s[:1], "two or more layers"),
        (lambda s: [s[0, :, :4], s[1], s[2]], "one shape"),
        (lambda s: s[:, :5], "10 examples"),
        (lambda s: s / 0, "finite"),
    ],
)
def test_bad_states_are_refused(change, cause):
    states, head = problem(50)
    with pytest.raises(ValueError, match=cause):
        engine.fit_tuned_lens(change(states), states, head)
