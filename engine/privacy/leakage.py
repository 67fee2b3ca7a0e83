"""What a release gives away about the next token y after a known prefix, over the whole vocabulary.

    margin = min over v != y of |code(h(prefix + v)) - code(h(prefix + y))|

Recovery is how often the nearest code names y. With noise of deviation s, nearness is |difference /
s|, which makes that guess the most likely one. A rival at scaled offset d wins a draw e of unit
noise once the level reaches |d|^2 / (2 d.e), so one pass over the rivals settles every level. A tie
is a loss.
"""

from collections import defaultdict

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.kernels import linear
from engine.model.candidates import Candidates
from engine.privacy.release import Projection, Release, Setting
from engine.progress import Progress

NOISE_DRAWS = 64
TIE = 4e-6  # Of a state's length: float32 cannot tell closer codes apart.
ROWS_AT_ONCE = 512  # Stay in the processor's cache through every release.


class _Rivals:
    """The running search for the nearest rival under one noise-free release."""

    def __init__(self, release: Release, true_state: Tensor, draws: Tensor) -> None:
        self.release, self.code = release, release.code(true_state)
        self.tie, self.draws = TIE * float(true_state.norm()), draws
        self.margin, self.rival, self.collisions = torch.inf, -1, 0
        # Per noise shape: its deviation at level 1, and for each draw 1 / the level that loses y.
        self.shapes: dict[str, tuple[Tensor, Tensor]] = {}

    def meet(
        self, tokens: Int[Tensor, " candidate"], projected: Float[Tensor, "candidate width"]
    ) -> None:
        offsets = self.release.quantise(projected) - self.code
        distances = torch.linalg.vector_norm(offsets, dim=1)
        nearest, index = distances.min(0)
        if nearest <= self.tie:
            self.collisions += int((distances <= self.tie).sum())
        if nearest < self.margin:
            self.margin, self.rival = float(nearest), int(tokens[int(index)])
        for deviation, danger in self.shapes.values():
            scaled = offsets / deviation
            squares = torch.linalg.vector_norm(scaled, dim=1, keepdim=True).square_()
            pull = linear(scaled, self.draws).div_(squares.clamp_(min=1e-30))
            torch.maximum(danger, 2 * pull.amax(0), out=danger)

    def result(self, setting: Setting) -> list[float]:
        recovery = 1.0
        if setting.noise:
            recovery = float(
                (setting.noise * self.shapes[setting.noise_shape][1] < 1).float().mean()
            )
        tied = self.collisions > 0
        return [0 if tied else self.margin, self.collisions, self.rival, 0 if tied else recovery]


def prefix_leakage(
    candidates: Candidates,
    layers: list[int],
    prefix: Int[Tensor, " position"],
    token: int,
    releases: dict[Setting, Release],
    seed: int,
    progress: Progress,
) -> Float[Tensor, "release 4"]:
    """Each release's margin, collisions, nearest rival and recovery, from one sweep."""
    true_states = candidates.states(prefix, torch.tensor([token]))
    generator = torch.Generator().manual_seed(seed)
    draws = torch.randn(NOISE_DRAWS, true_states.shape[-1], generator=generator).to(true_states)
    searches: dict[Setting, _Rivals] = {}
    sharing: dict[tuple[int, Projection], list[_Rivals]] = defaultdict(list)
    for setting, release in releases.items():
        index = layers.index(setting.layer)
        if setting.quiet not in searches:
            searches[setting.quiet] = _Rivals(release, true_states[index, 0], draws)
            sharing[index, release.project].append(searches[setting.quiet])
        if release.deviation is not None:
            shape = (release.deviation / setting.noise, draws.new_zeros(NOISE_DRAWS))
            searches[setting.quiet].shapes[setting.noise_shape] = shape

    rivals = candidates.vocabulary[candidates.vocabulary != token]
    for tokens, states in candidates.chunks(prefix, rivals):
        size = ROWS_AT_ONCE if states.is_cpu else len(tokens)
        for some, rows in zip(tokens.split(size), states.split(size, dim=1), strict=True):
            for (index, project), group in sharing.items():
                projected = project(rows[index])
                for search in group:
                    search.meet(some, projected)
        progress.advance(len(tokens) / len(rivals))
    found = [searches[setting.quiet].result(setting) for setting in releases]
    return torch.tensor(found, dtype=torch.float64)
