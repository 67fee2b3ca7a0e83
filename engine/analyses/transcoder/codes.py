"""Support codes: whether the set of active features alone tells prompts, and next tokens, apart.

A code's scope is `layer`, one layer's features, or `stack`, those of all layers up to it. Supports
are compared by Hamming distance; amplitudes (the activations) and hidden states by L2. The hidden
state is that block's output.
"""

from functools import partial

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.sweep import Candidates
from engine.activations.windows import Windows
from engine.analyses.transcoder.clt import States, Transcoder
from engine.analyses.transcoder.report import spearman
from engine.analyses.transcoder.sparse import Code
from engine.core.cache import content_key
from engine.core.outcome import Context
from engine.core.progress import Progress
from engine.model.model import Model

PREFIX_TOKENS = 16
PAIRS_KEPT = 2000
CONTEXT_TOKENS = 12
ROWS_STEP = 64  # Each new size of a product costs a new kernel, so sizes are rounded up.
SCOPES = ("layer", "stack")
KINDS = [("layer", "hidden"), *((s, code) for s in SCOPES for code in ("support", "amplitude"))]


def code_tables(
    model: Model,
    codes: list[Code],
    text: Windows,
    n_positions: int,
    seed: int,
) -> tuple[dict[str, pd.DataFrame], list[float]]:
    """Uniqueness and pairwise distances, from held-out codes of the layers up to the chosen one.

    Also returns the median pairwise distance of each of KINDS.
    """
    tokens, generator = text.inputs, torch.Generator().manual_seed(seed)
    places = _distinct_prompts(tokens, n_positions, generator)
    windows, positions = places // tokens.shape[1], places % tokens.shape[1]
    dense = [_rows(code, places) for code in codes]
    first, second = torch.triu_indices(len(places), len(places), 1)
    kept = torch.randperm(len(first), generator=generator)[:PAIRS_KEPT]
    sums = {"stack": torch.zeros(3, len(first), dtype=torch.float64)}
    for rows in dense:
        sums["layer"] = pair_distances(rows)[:, first, second]
        sums["stack"] += sums["layer"]
    hidden = _hidden_states(model, tokens, places, len(codes) - 1)
    medians = [float(torch.pdist(hidden.double()).quantile(0.5))]
    summaries, pairs, collisions = [], [], []
    for scope, used in zip(SCOPES, (slice(-1, None), slice(None)), strict=True):
        hamming, amplitude, shared = sums[scope]
        table = pd.DataFrame({"hamming": hamming.long(), "amplitude": amplitude.sqrt()})
        medians += table.median().tolist()
        pairs.append(table.iloc[kept.numpy()].assign(scope=scope))
        twin = torch.arange(len(places))  # The first position with the same support.
        twin.scatter_reduce_(0, second[hamming == 0], first[hamming == 0], "amin")
        alone = twin.bincount()[twin] == 1
        for n in torch.where(~alone)[0].tolist():
            ids = tokens[windows[n], : positions[n] + 1].tolist()
            words = model.decode(ids[-CONTEXT_TOKENS:])
            if len(ids) > CONTEXT_TOKENS:
                words = f"…{words}"
            active = sum(int(rows[n].count_nonzero()) for rows in dense[used])
            collisions.append(
                {"scope": scope, "collision": int(twin[n]), "active": active, "text": words}
            )
        summaries.append(
            {
                "scope": scope,
                "positions": len(places),
                "unique_positions": int(alone.sum()),
                "spearman": spearman(hamming, amplitude),
                "shared_spearman": spearman(hamming, shared),
            }
        )
    tables = {
        "clt_codes": pd.DataFrame(summaries),
        "clt_pairs": pd.concat(pairs, ignore_index=True),
        "clt_collisions": pd.DataFrame(collisions),
    }
    return tables, medians


def _distinct_prompts(tokens: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Flat places of tokens that end distinct prompts, in order. Two windows may start alike."""
    found: dict[tuple[int, ...], int] = {}
    for place in torch.randperm(tokens.numel(), generator=generator).tolist():
        window, position = divmod(place, tokens.shape[1])
        found.setdefault(tuple(tokens[window, : position + 1].tolist()), place)
        if len(found) == count:
            break
    return torch.tensor(sorted(found.values()))


def _rows(code: Code, places: Int[Tensor, " place"]) -> Float[Tensor, "place feature"]:
    """The activations at sorted places, of only the features that fire at one of them."""
    some = code.only(torch.isin(code.tokens, places))
    present, columns = some.features.unique(return_inverse=True)
    rows = torch.searchsorted(places, some.tokens)
    return Code(rows, columns, some.values, len(places)).dense(len(present))


def _hidden_states(model: Model, tokens: Tensor, places: Tensor, layer: int) -> Tensor:
    windows, rows = (places // tokens.shape[1]).unique(return_inverse=True)
    states = [
        Batch.of(model, some).read(model, [("resid_post", layer)])[0].cpu()
        for some in tokens[windows].split(max(1, model.batch_tokens // tokens.shape[1]))
    ]
    return torch.cat(states)[rows * tokens.shape[1] + places % tokens.shape[1]]


def pair_distances(rows: Float[Tensor, "place feature"]) -> Float[Tensor, "3 place place"]:
    """Hamming distance; squared L2 distance; and that over the features active in both."""
    values = rows.double()
    support, squares = (values != 0).double(), values.square()
    cross, sizes, lengths = values @ values.T, support.sum(1), squares.sum(1)
    shared = squares @ support.T
    found = (
        sizes[:, None] + sizes - 2 * support @ support.T,
        lengths[:, None] + lengths - 2 * cross,
        shared + shared.T - 2 * cross,
    )
    return torch.stack(found).clamp_(min=0)


def margin_tables(
    model: Model,
    clt: Transcoder,
    text: Windows,
    layer: int,
    medians: list[float],
    key: str,
    context: Context,
) -> dict[str, pd.DataFrame]:
    """The one-step margin of each of KINDS, for the start of each window of `text`."""
    table = pd.DataFrame(KINDS, columns=["scope", "code"]).assign(pairwise_median=medians)
    if not len(text.tokens):
        return {"clt_margins": table}
    tokens = text.tokens[:, : PREFIX_TOKENS + 1]
    rows = Batch.of(model, tokens).ids
    points = [(clt.reads, n) for n in range(layer + 1)]
    candidates = Candidates(model, [layer], rows.shape[1] - 1, points)
    measure = partial(prefix_margins, candidates, clt, progress=context.progress)
    sweeps = candidates.sweep(rows, measure, content_key("code margins", key, layer), context)
    found = []
    for prefix, (row, (_, nearest)) in enumerate(zip(tokens, sweeps, strict=True)):
        found.append(
            table.assign(
                prefix=prefix,
                text=model.decode(row[:-1].tolist()),
                token=model.token_label(int(row[-1])),
                rival=list(map(model.token_label, nearest["rivals"].tolist())),
                margin=nearest["margins"].numpy(),
            )
        )
    margins = pd.concat(found, ignore_index=True)
    margins["relative"] = margins["margin"] / margins.pop("pairwise_median").where(lambda x: x > 0)
    groups = margins.groupby(["scope", "code"], sort=False)
    for column in ("margin", "relative"):
        for name, level in (("median", 0.5), ("p10", 0.1), ("p90", 0.9)):
            table[f"{column}_{name}"] = groups[column].quantile(level).to_numpy()
    return {"clt_margins": table, "clt_prefix_margins": margins}


def prefix_margins(
    candidates: Candidates,
    clt: Transcoder,
    prefix: Int[Tensor, " position"],
    token: int,
    progress: Progress,
) -> dict[str, Tensor]:
    """The distance from the true token's code to the nearest other token's, for each of KINDS."""
    hidden, *inputs = candidates.states(prefix, torch.tensor([token]))
    truths = [clt.encode(x, n).dense(clt.n_features)[0].cpu() for n, x in enumerate(inputs)]
    margins = torch.full((len(KINDS),), torch.inf, dtype=torch.float64)
    nearest = torch.zeros(len(KINDS), dtype=torch.int64)
    for tokens, states in candidates.rivals(prefix, token, progress):
        apart = (states[0] - hidden).square_().sum(1).cpu().double()
        found = torch.cat([apart[None], *_code_distances(clt, states[1:], truths, margins[-2:])])
        least, places = found.min(1)
        nearest = torch.where(least < margins, tokens[places], nearest)
        margins = margins.minimum(least)
    squared = torch.tensor([code != "support" for _, code in KINDS])
    return {"margins": torch.where(squared, margins.sqrt(), margins), "rivals": nearest}


def _code_distances(
    clt: Transcoder, inputs: States, truths: list[Tensor], best: Float[Tensor, "2"]
) -> tuple[Float[Tensor, "2 token"], Float[Tensor, "2 token"]]:
    """Each token's two distances from the true code: in the last layer, and in the whole stack.

    A stack's distances only grow with each layer, so a token that is already past the `best` in
    both is not encoded further.
    """
    last = len(inputs) - 1
    own = _distances_to(clt.encode(inputs[last], last), truths[last])
    stack = own.clone()
    for layer in range(last):
        if len(close := torch.where((stack < best[:, None]).any(0))[0]):
            padded = torch.nn.functional.pad(close, (0, -len(close) % ROWS_STEP))
            code = clt.encode(inputs[layer][padded], layer)
            stack[:, close] += _distances_to(code, truths[layer])[:, : len(close)]
    return own, stack


def _distances_to(code: Code, truth: Float[Tensor, " feature"]) -> Float[Tensor, "2 token"]:
    """Hamming and squared L2 distances, as corrections to those of an empty code."""
    true, values = truth.double()[code.features.cpu()], code.values.cpu().double()
    changes = torch.stack([1 - 2 * (true != 0).double(), values * (values - 2 * true)])
    empty = torch.stack([truth.count_nonzero().double(), truth.double().square().sum()])
    start = empty[:, None].repeat(1, code.n_tokens)
    return start.index_add_(1, code.tokens.cpu(), changes).clamp_(min=0)
