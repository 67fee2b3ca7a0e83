"""Sparse training against a dense step, whole transcoder runs, and attribution graphs."""

import time
from functools import partial
from typing import Any

import engine
from benchmarks.measure import Inputs, Timed, alone, row, timed, timed_context
from engine.core.fields import Preset
from engine.core.process import tune_process

ACTIVE_PER_LAYER, DENSE_BATCH = 200 / 12, 1024
DENSE_RATES = (3e-4, 1e-3, 3e-3)
PROMPT = "The best known building in all of France stands in the city"


class Dense:
    """CLT-Forge's products and Adam. A top-k rule stands in for its penalty, for equal sparsity."""

    def __init__(self, depth: int, features: int, width: int, rate: float) -> None:
        import torch

        self.sources, self.targets = torch.triu_indices(depth, depth)
        generator = torch.Generator().manual_seed(0)
        self.encoder = torch.randn(depth, width, features, generator=generator) / width**0.5
        self.decoder = torch.zeros(len(self.sources), features, width)
        self.biases = torch.zeros(depth, features), torch.zeros(depth, width)
        parameters = [x.requires_grad_() for x in (self.encoder, self.decoder, *self.biases)]
        self.optimizer = torch.optim.Adam(parameters, rate, fused=True)

    def __call__(self, inputs: Any) -> Any:
        import torch

        pre = torch.einsum("bnd,ndk->bnk", inputs, self.encoder) + self.biases[0]
        sample = pre.detach()[:64].transpose(0, 1).flatten(1)  # So that choosing costs nothing.
        cutoff = sample.topk(round(ACTIVE_PER_LAYER * 64)).values[:, -1:]
        codes = (pre * (pre > cutoff)).index_select(1, self.sources)
        writes = torch.einsum("bkd,kdf->bkf", codes, self.decoder)
        return torch.zeros_like(inputs).index_add(1, self.targets, writes) + self.biases[1]

    def step(self, inputs: Any, outputs: Any) -> None:
        self.optimizer.zero_grad()
        (self(inputs) - outputs).square().mean().backward()
        self.optimizer.step()


def steps(inputs: Inputs) -> None:
    for depth, features in ((12, 2048), (6, 12_288)):
        ours, dense = alone(_step_times, inputs, depth, features).value
        remark = f"{DENSE_BATCH / ours.seconds:,.0f} and {DENSE_BATCH / dense:,.0f} tokens a second"
        case = f"Training on {DENSE_BATCH:,} tokens, {depth} layers of {features:,} features"
        row(case, ours, dense, remark)
    seconds, ours, dense = alone(_equal_time, inputs).value
    remark = f"held-out normalised MSE {ours:.3f} against {dense:.3f}"
    row("Training for equal time, 2,048 features", seconds, remark=remark)


def _activations(inputs: Inputs, tokens: int) -> tuple[list[Any], Any]:
    from engine.analyses.transcoder.states import mlp_states
    from engine.analyses.transcoder.text import clt_text
    from engine.core.sizing import Sizing
    from engine.text.corpus import read_corpus

    config = engine.CltConfig(model=inputs.model, train_tokens=tokens, eval_tokens=2048)
    context, _ = timed_context(config)
    model = context.model
    text = clt_text(Sizing(config), model, read_corpus(inputs.corpus), model.shape(context.cache))
    read = partial(mlp_states, model, reads="mlp_in")
    shards = list(map(read, text.training.tokens[:, :-1].split(32)))
    return shards, read(text.held_out[0].tokens[:, :-1])


def _step_times(inputs: Inputs, depth: int, features: int) -> tuple[Timed, float]:
    """On real activations, since the cost of a sparse step depends on which features fire."""
    import torch

    from engine.analyses.transcoder.learner import Learner
    from engine.analyses.transcoder.train import BATCH_TOKENS

    data = torch.cat(_activations(inputs, 12_288)[0], dim=2)[:, :depth]
    data = data[:, :, torch.randperm(data.shape[2], generator=torch.Generator().manual_seed(0))]
    learner = Learner(data[0], data[1], features, ACTIVE_PER_LAYER * depth, 0)
    batches = [x.contiguous() for x in data.split(BATCH_TOKENS, dim=2)]

    def epoch() -> None:
        for batch in batches:
            learner.step(batch[0], batch[1], 0.5)

    ours = timed(epoch, repeats=3).per(data.shape[2] / DENSE_BATCH)
    dense = Dense(depth, features, data.shape[3], 1e-3)
    pair = data[:, :, :DENSE_BATCH].transpose(1, 2).contiguous()
    return ours, timed(dense.step, *pair, repeats=3).seconds


def _equal_time(inputs: Inputs) -> tuple[float, float, float]:
    """The dense side gets our time for each of its learning rates, and its best counts."""
    import torch

    from engine.analyses.transcoder.clt import SquaredError
    from engine.analyses.transcoder.train import Recipe, train_transcoder
    from engine.core.progress import Progress

    shards, held_out = _activations(inputs, 32_768)
    depth, width = held_out.shape[1], held_out.shape[3]
    recipe = Recipe(2048, ACTIVE_PER_LAYER * depth, 2, 0)
    trained = timed(train_transcoder, shards, held_out[:, :, ::2], recipe, Progress())
    clt, errors = trained.value[0], [SquaredError()]
    errors[0].add(held_out[1], clt.decode(clt.codes(held_out[0])))

    data = torch.cat(shards, dim=2)
    mean = data.mean(2, keepdim=True)
    scale = data.sub_(mean).square().mean((2, 3), keepdim=True).sqrt()
    data, held_out = (x.transpose(1, 2) for x in (data.div_(scale), (held_out - mean) / scale))
    generator = torch.Generator().manual_seed(0)
    for rate in DENSE_RATES:
        dense, end = Dense(depth, 2048, width, rate), time.perf_counter() + trained.seconds
        while time.perf_counter() < end:
            dense.step(*data[:, torch.randint(data.shape[1], (256,), generator=generator)])
        errors.append(SquaredError())
        with torch.no_grad():
            errors[-1].add(held_out[1].transpose(0, 1), dense(held_out[0]).transpose(0, 1))
    ours, *theirs = (float(error.normalised.mean()) for error in errors)
    return trained.seconds, ours, min(theirs)


def preset(name: str, inputs: Inputs) -> None:
    result = alone(_run, inputs, name)
    run_id, nmse, active = result.value
    remark = f"normalised MSE {nmse:.3f} at {active:.0f} active"
    row(f"The `{name}` transcoder", result, remark=remark)
    traced, nodes = alone(_graph, run_id).value
    row("Its graph for 12 tokens, warm", traced, remark=f"{nodes:,} nodes before pruning")


def _run(inputs: Inputs, name: Preset) -> tuple[str, float, float]:
    tune_process()
    config = engine.CltConfig(model=inputs.model, corpus=inputs.corpus, preset=name)
    run_id = engine.run(config, progress=False)
    sql = "SELECT avg(nmse), sum(active) FROM clt_layers WHERE run_id = ?"
    nmse, active = engine.query(sql, [run_id]).iloc[0]
    return run_id, nmse, active


def _graph(run_id: str) -> tuple[Timed, int]:
    tune_process()
    engine.run(engine.GraphConfig(clt=run_id, prompt="Warm"), progress=False)
    traced = timed(engine.run, engine.GraphConfig(clt=run_id, prompt=PROMPT), False)
    sql = "SELECT nodes FROM graphs WHERE run_id = ?"
    return traced, engine.query(sql, [traced.value])["nodes"].item()
