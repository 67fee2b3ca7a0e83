"""Mean-ablating some features, and what that does to the model's loss on held-out examples.

Each feature is set to its mean over training tokens, at every position but the BOS. An example's
loss is the mean over the next-token predictions made at its own tokens.
"""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.activations.batch import Batch
from engine.analyses.probes.costs import MEAN_TOKENS
from engine.analyses.probes.inputs.subject import Subject
from engine.core.errors import InputError
from engine.core.outcome import Check
from engine.core.progress import Progress
from engine.model.edits import Edit, Start, last_states
from engine.numerics.divergence import token_losses
from engine.numerics.intervals import mean_and_interval

UNCHANGED = {"float32": 1e-4, "bfloat16": 1e-2, "float16": 1e-2}


class Ablation:
    def __init__(self, subject: Subject, layer: int, n_tokens: int, seed: int) -> None:
        examples = subject.examples
        assert subject.model and examples.tokens and examples.places is not None
        self.model, self.tokens, self.places = subject.model, examples.tokens, examples.places
        self._space, self._partition, self._layer = subject.space, subject.partition, layer
        self._n_tokens, self._seed = n_tokens, seed
        self._lengths = torch.tensor([len(sequence) for sequence in self.tokens.sequences])
        self._generator = torch.Generator().manual_seed(seed)

    def token_values(
        self, wanted: list[int]
    ) -> Iterator[tuple[int, Float[Tensor, "token feature"]]]:
        """Each of some ascending sequences, with the features on its text's tokens."""
        for some, batch in self.tokens.batches(wanted, self.model.batch_tokens):
            [states] = batch.read(self.model, [(self._space.site, self._layer)])
            values = self._features(states).cpu().split(batch.mask.sum(1).tolist())
            yield from zip(some, values, strict=True)

    def _features(self, states: Tensor) -> Tensor:
        return self._space.released(self._space.encode(states, self._layer), self._layer)

    def _sample(self, examples: Tensor, n_tokens: float) -> Int[Tensor, " sequence"]:
        """Random sequences of these examples, until they have this many tokens."""
        sequences = self.places[examples, 0].unique()
        sequences = sequences[torch.randperm(len(sequences), generator=self._generator)]
        sizes = self._lengths[sequences]
        return sequences[sizes.cumsum(0) - sizes < n_tokens]

    def compare(
        self,
        chosen: Int[Tensor, " feature"],
        classes: dict[str, Bool[Tensor, " example"]],
        n_random: int,
        progress: Progress,
    ) -> tuple[pd.DataFrame, list[Check]]:
        """The change in loss per class: for the chosen features, and for as many random ones."""
        split, places = self._partition.split, self.places
        training = sorted(self._sample(split.train, min(self._n_tokens, MEAN_TOKENS)).tolist())
        values = torch.cat([rows for _, rows in self.token_values(training)])
        others = torch.where((values.amax(0) > values.amin(0)).index_fill_(0, chosen, False))[0]
        arms = [chosen[:0], chosen]
        if len(others) >= len(chosen):
            draws = (
                torch.randperm(len(others), generator=self._generator) for _ in range(n_random)
            )
            arms += [others[draw[: len(chosen)]] for draw in draws]

        test = split.test[places[split.test, 1] < self._lengths[places[split.test, 0]] - 1]
        if not len(test):
            raise InputError("No held-out example is followed by a token, so none has a loss.")
        share = self._n_tokens / len(classes)
        wanted = torch.cat([self._sample(test[x[test]], share) for x in classes.values()]).unique()
        test = test[torch.isin(places[test, 0], wanted)]
        losses = self._losses(test, wanted.tolist(), arms, values.mean(0), progress)
        changes, tables = losses[1:] - losses[0], []
        for name, members in classes.items():
            if (own := members[test]).any():
                groups = self._partition.groups[test[own]]
                found = mean_and_interval(changes[1:, own], groups, self._seed).T.numpy()
                table = pd.DataFrame(found, columns=["change", "change_low", "change_high"])
                table["arm"] = ["chosen", *["random"] * (len(table) - 1)]
                table["repeat"] = [0, *range(len(table) - 1)]
                table["features"] = [arm.tolist() for arm in arms[1:]]
                intact = float(losses[0, own].mean())
                tables.append(table.assign(label=name, examples=int(own.sum()), loss=intact))
        gap, most = float(changes[0].abs().max()), UNCHANGED[self.model.dtype]
        meaning = f"largest change in loss with no neuron ablated; should be at most {most:g}"
        check = Check("empty_ablation_changes_nothing", gap <= most, gap, meaning)
        return pd.concat(tables, ignore_index=True), [check]

    def _losses(
        self, test: Tensor, wanted: list[int], arms: list[Tensor], mean: Tensor, progress: Progress
    ) -> Float[Tensor, "1+arm example"]:
        """Each test example's loss in the intact model, and then with each arm ablated."""
        model, layer = self.model, self._layer
        found = torch.empty(1 + len(arms), len(test), dtype=torch.float64)
        batches = list(self.tokens.batches(wanted, model.batch_tokens))
        progress.stage("Ablating", len(arms) * sum(batch.ids.numel() for _, batch in batches))
        for some, batch in batches:
            ids = batch.ids
            own = torch.isin(self.places[test, 0], torch.tensor(some))
            sequences, starts, ends = self.places[test[own]].T
            rows = torch.searchsorted(torch.tensor(some), sequences.contiguous())
            ends, positions = ends.minimum(self._lengths[sequences] - 1), torch.arange(ids.shape[1])
            inside = (starts[:, None] <= positions) & (positions < ends[:, None])
            needed = (
                torch.zeros(ids.shape, dtype=torch.int64).index_add_(0, rows, inside.long()) > 0
            )
            before = None
            if layer >= 0:
                before = Start(layer - 1, model.read(ids, "resid_post", [layer - 1])[0])
            for arm, features in enumerate([None, *arms]):
                if features is None:
                    last = last_states(model, ids)
                else:
                    last = last_states(model, ids, self._edits(batch, features, mean), before)
                    progress.advance(ids.numel())
                losses = torch.zeros(ids.shape, dtype=torch.float64)
                targets = ids.roll(-1, 1)[needed]
                losses[needed] = token_losses(model.head, last[needed], targets).cpu().double()
                found[arm, own] = (losses[rows] * inside).sum(1) / inside.sum(1)
        return found

    def _edits(self, batch: Batch, features: Tensor, mean: Tensor) -> list[Edit]:
        """Measure how far some features are from their means, and remove that from their writes."""
        excess: list[Tensor] = []

        def measure(states: Tensor) -> None:
            excess.append(self._features(states)[:, features] - mean[features].to(states))

        def remove(rows: Tensor, states: Tensor) -> Tensor:
            return states - excess[-1] @ rows.to(states)

        edits = [batch.edit(self._space.site, self._layer, measure)]
        for (site, layer), rows in self._space.writes(self._layer, features).items():
            edits.append(batch.edit(site, layer, partial(remove, rows)))
        return edits
