"""SipIt (Nikolaou et al. 2025, "Language Models are Injective and Hence Invertible").

A state depends only on its token and those before it. So, given the tokens found so far, the next
is the candidate whose released state matches the observed one. Candidates are tried in the guide's
order, in batches that double, up to the whole vocabulary. The search is never given the prompt.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from engine.activations.sweep import Candidates
from engine.analyses.privacy.guide import Guide
from engine.analyses.privacy.release import Release
from engine.core.progress import Progress

FIRST_BATCH, LARGEST_BATCH = 16, 4096
AFTER_A_FAILURE = 240  # The prefix is wrong, so no candidate can match: a guess is all there is.
LOWEST_SAFE_RANK = 8
NOISY_PATIENCE = 1000  # Candidates that a leader must outlast when noise blurs the match.
Status = Literal["exact", "ambiguous", "failed"]


@dataclass(frozen=True)
class Found:
    token: int
    status: Status
    candidates: int


class Search:
    def __init__(
        self, candidates: Candidates, guide: Guide, release: Release, progress: Progress
    ) -> None:
        self._candidates, self._guide, self._release = candidates, guide, release
        self._progress = progress

    def recover(
        self, released: Float[Tensor, "position width"], start: list[int]
    ) -> Iterator[Found]:
        """A token for each released state. `start` is what comes before them: a BOS, or nothing."""
        prefix, budget = list(start), len(self._candidates.vocabulary)
        doubtful = False
        for code in released - self._release.project.center:
            found = self._next_token(torch.tensor(prefix, dtype=torch.int64), code, budget)
            if found.status == "exact" and doubtful:  # A match proves nothing after a guess.
                found = replace(found, status="ambiguous")
            doubtful = found.status != "exact"
            prefix.append(found.token)
            budget = min(budget, AFTER_A_FAILURE) if found.status == "failed" else budget
            self._progress.advance()
            yield found

    def _next_token(self, prefix: Tensor, observed: Tensor, budget: int) -> Found:
        vocabulary, release, guide = self._candidates.vocabulary, self._release, self._guide
        misfits = torch.full((len(vocabulary),), math.inf)
        estimate, drift = guide.estimate(observed), torch.zeros_like(observed)
        size, tried = FIRST_BATCH, 0
        while True:
            scores = (
                guide.scores(estimate - drift).cpu().masked_fill_(misfits.isfinite(), -math.inf)
            )
            batch = scores.topk(min(size, budget - tried)).indices
            states = self._candidates.states(prefix, vocabulary[batch])[0]
            projected = release.project(states)
            misfits[batch] = self._misfit(states, projected, observed).cpu()
            tried += len(batch)
            (best, second), (index, _) = misfits.topk(2, largest=False)
            status = self._verdict(float(best), float(second), tried, tried >= budget)
            if status:
                return Found(int(vocabulary[index]), status, tried)
            close = misfits[batch].topk(min(len(batch), 32), largest=False).indices
            drift = guide.drift(release.quantise(projected[close]), batch[close])
            size = min(2 * size, LARGEST_BATCH)
            self._progress.advance(0)

    def _misfit(
        self, states: Tensor, projected: Tensor, observed: Tensor
    ) -> Float[Tensor, " candidate"]:
        """How badly each candidate matches the observed release.

        With noise this is chi-square. Without, it is the distance in units of rounding, so 1 or
        less is a match.
        """
        release = self._release
        if release.deviation is not None:
            return ((release.quantise(projected) - observed) / release.deviation).square().sum(1)
        if release.largest is None or release.step is None:
            gaps = projected - observed
        else:  # The distance to the observed cell, so that rounding on its edge does no harm.
            inside = projected.clamp(-release.largest, release.largest)
            gaps = ((inside - observed).abs() - release.step / 2).clamp(min=0)
        rounding = max(10 * self._candidates.rounding, 1e-5)
        return gaps.norm(dim=1) / (rounding * states.norm(dim=1)).clamp(min=1e-30)

    def _verdict(self, best: float, second: float, tried: int, exhausted: bool) -> Status | None:
        """The token's status, or None if more candidates are needed.

        The search stops early only where the runner-up, one of the likeliest rivals, is far off.
        """
        release = self._release
        if release.deviation is None:
            matches, unique = best <= 1, second > 1
            if not unique:
                return "ambiguous"
            spare = second > 20 and (release.setting.bits > 4 or tried >= NOISY_PATIENCE)
            settled = matches and spare and release.project.rank >= LOWEST_SAFE_RANK
        else:
            width = len(release.deviation)
            slack = 5 * math.sqrt(2 * width)  # Five deviations of chi-square.
            odds = (second - best) / 2  # The log likelihood ratio of the best to the runner-up.
            matches, unique = best <= width + slack, odds > math.log(1000)
            sure = odds > math.log(100 * len(self._candidates.vocabulary))
            settled = matches and (odds > slack or (sure and tried >= NOISY_PATIENCE))
        if settled or (
            exhausted and matches and unique and tried == len(self._candidates.vocabulary)
        ):
            return "exact"
        if exhausted:
            return "ambiguous" if matches else "failed"
        return None
