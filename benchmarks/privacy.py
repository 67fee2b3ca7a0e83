"""The frontier and inversion against the published method, on plain Transformers.

The published sweep runs the whole model on batches of candidates behind an expanded key-value
cache, once for each configuration. It is timed on a sample of candidates and scaled.
"""

import copy
from typing import Any

from benchmarks.measure import Inputs, Timed, alone, row, timed, timed_context
from engine.analyses.privacy.config import FrontierConfig, InvertConfig

SAMPLE, BATCH, PUBLISHED_CONFIGURATIONS = 4096, 512, 128
PROMPT_TOKENS = 20
OTHER_SCRIPTS = [
    "Вчера вечером мы долго гуляли по набережной и говорили о книгах.",
    "今天早上下了很大的雨，所以我们没有去公园散步。",
    "Το καλοκαίρι θα ταξιδέψουμε με το πλοίο στα νησιά.",
]


def frontier(inputs: Inputs) -> None:
    sweep, utility = alone(_published, inputs).value
    one_sweep, leakage, per_release = alone(_frontier, inputs).value
    row(
        "One sweep to the middle layer",
        one_sweep,
        sweep,
        f"baseline scaled from {SAMPLE:,} candidates",
    )
    remark = f"baseline scaled likewise, times {PUBLISHED_CONFIGURATIONS}"
    row("The paper's leakage grid, per prefix", leakage, sweep * PUBLISHED_CONFIGURATIONS, remark)
    row("Utility grid, per release and 512 tokens", per_release, utility, "baseline timed on 4")


def inversion(inputs: Inputs) -> None:
    for layer in ("middle", "last"):
        sweep, found = alone(_invert, inputs, layer).value
        exact = ", ".join(f"{sum(x.value)} of {len(x.value)} {kind}" for kind, x in found.items())
        natural = found["natural text"]
        case = f"Inverting {PROMPT_TOKENS} tokens of natural text, {layer} layer"
        remark = f"against our own full sweep; exact on {exact}"
        row(case, natural.per(len(natural.value)), PROMPT_TOKENS * sweep, remark)


def _published(inputs: Inputs) -> tuple[float, float]:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_grad_enabled(False)
    model: Any = AutoModelForCausalLM.from_pretrained(inputs.model, dtype=torch.float32)
    width, middle = model.config.hidden_size, model.config.num_hidden_layers // 2
    basis = torch.linalg.qr(torch.randn(width, 128)).Q
    prefix = model(torch.arange(300, 316)[None], use_cache=True).past_key_values

    def sweep() -> None:
        for tokens in torch.arange(SAMPLE).split(BATCH):
            cache = copy.deepcopy(prefix)
            cache.batch_repeat_interleave(len(tokens))
            output = model(tokens[:, None], past_key_values=cache, output_hidden_states=True)
            (output.hidden_states[middle + 1][:, 0] @ basis @ basis.T).norm(dim=1).min()

    sweep_seconds = timed(sweep).seconds * model.config.vocab_size / SAMPLE
    windows = torch.randint(300, 5000, (16, 32))
    log_p = model(windows).logits.log_softmax(-1)
    blocks = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
    blocks[middle].register_forward_hook(lambda *call: call[-1] @ basis @ basis.T)

    def utility() -> None:
        log_q = model(windows, use_cache=False).logits.log_softmax(-1)
        (
            (log_p.exp() * (log_p - log_q)).sum(-1),
            log_q.argmax(-1),
            log_q.gather(2, windows[..., None]),
        )

    return sweep_seconds, timed(utility, repeats=4).seconds


def _frontier(inputs: Inputs) -> tuple[Timed, Timed, Timed]:
    from engine.activations.sweep import Candidates
    from engine.analyses.privacy.building import build_releases
    from engine.analyses.privacy.leakage import prefix_leakage
    from engine.analyses.privacy.study import grid, prepare
    from engine.analyses.privacy.utility import window_utility

    sizes: dict[str, Any] = {"n_calibration": 256, "n_evaluation": 16, "n_prefixes": 1}
    config = FrontierConfig(model=inputs.model, corpus=inputs.corpus, preset="paper", **sizes)
    context, _ = timed_context(config)
    study = prepare(config, context)
    model, layers, progress = study.model, study.calibration.layers, context.progress
    releases = build_releases(
        grid(config, layers, study.width), study.calibration, 0, context.cache
    )
    prefix, token = study.prefixes.tokens[0, :16], int(study.prefixes.tokens[0, 16])

    def leakage(layers: list[int], chosen: dict) -> Timed:
        candidates = Candidates(model, layers, 16)
        return timed(prefix_leakage, candidates, prefix, token, chosen, 0, progress)

    middle = {s: r for s, r in releases.items() if s.layer == layers[0] and s.bits == 8}
    one = {s: r for s, r in middle.items() if (s.subspace, s.k) == ("behavior", 128)}
    utility = timed(window_utility, model, study.evaluation, middle, False, 0, progress)
    return leakage(layers[:1], one), leakage(layers, releases), utility.per(len(middle))


def _invert(inputs: Inputs, layer: Any) -> tuple[float, dict[str, Timed]]:
    """Our own full sweep to the layer, and the search of each kind of prompt."""
    import torch

    from engine.activations.sweep import Candidates
    from engine.activations.windows import Excerpts, Part, cut_windows
    from engine.analyses.privacy.guide import fit_guide
    from engine.analyses.privacy.release import Release
    from engine.analyses.privacy.search import Search
    from engine.core.fields import resolve_layers
    from engine.text.corpus import read_corpus

    torch.set_grad_enabled(False)
    context, _ = timed_context(InvertConfig(model=inputs.model, prompt="."))
    model = context.model
    shape = model.shape(context.cache)
    layers = resolve_layers([layer], shape.n_layers, embed=True)
    clean = Release.clean(layers[0], shape.d_model).to(model.device)
    candidates = Candidates(model, layers, PROMPT_TOKENS)
    guide = fit_guide(model, clean, True, context)
    search = Search(candidates, guide, clean, context.progress)
    natural, _rest = cut_windows(
        Excerpts(model, read_corpus(inputs.corpus), PROMPT_TOKENS), [Part(10, 1)], 0, 0
    )
    draws = torch.randint(
        len(model.vocabulary), (3, PROMPT_TOKENS), generator=torch.Generator().manual_seed(1)
    )
    prompts = {
        "natural text": natural.tokens,
        "other scripts": torch.tensor([ids[:PROMPT_TOKENS] for ids in model.encode(OTHER_SCRIPTS)]),
        "random tokens": model.vocabulary[draws],
    }

    def attempts(rows: Any, released: Any) -> list[bool]:
        found = (
            [(f.token, f.status) for f in search.recover(x[1:], [model.bos])] for x in released
        )
        return [
            x == [(token, "exact") for token in ids] for x, ids in zip(found, rows, strict=True)
        ]

    sweep = timed(candidates.states, natural.tokens[0, :10], model.vocabulary[: 2 * SAMPLE])
    results = {
        kind: timed(
            attempts, rows.tolist(), *model.read(model.with_bos(rows), "resid_post", layers)
        )
        for kind, rows in prompts.items()
    }
    return sweep.seconds * len(model.vocabulary) / (2 * SAMPLE), results
