"""What a release gives away about the next token y after a known prefix, over the whole vocabulary.

    margin = min over v != y of |code(h(prefix + v)) - code(h(prefix + y))|

Recovery is how often the nearest code names y. With noise of deviation s, nearness is |difference /
s|, which makes that guess the most likely one. A rival at scaled offset d wins a draw e of unit
noise once the level reaches |d|^2 / (2 d.e), so one pass over the rivals settles every level. A tie
is a loss.

An informed attacker also knows p(v | prefix) from the model, and names the most probable token
given the release: the rival wins at level s if d.e / s - |d|^2 / (2 s^2) + log p(v) / p(y) >= 0.
"""

from collections import defaultdict

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.sweep import Candidates
from engine.analyses.privacy.release import Projection, Release, Setting
from engine.core.progress import Progress
from engine.numerics.kernels import linear

FOUND = ["margin", "collisions", "rival_id", "recovery", "informed_recovery", "blind_recovery"]
NOISE_DRAWS = 64
TIE = 4e-6  # Of a state's length: float32 cannot tell closer codes apart.
ROWS_AT_ONCE = 512  # Stay in the processor's cache through every release.


class _Noise:
    """The draws of one shape of noise that lose y, at each level."""

    def __init__(self, deviation: Float[Tensor, " width"], draws: Tensor) -> None:
        self._deviation, self._draws = deviation, draws  # At level 1.
        self.danger = draws.new_zeros(len(draws))  # 1 / the level from which a draw loses y.
        self.informed_losses: dict[float, Tensor] = {}

    def meet(self, offsets: Float[Tensor, "candidate width"], log_odds: Tensor) -> None:
        scaled = offsets / self._deviation
        halves = torch.linalg.vector_norm(scaled, dim=1, keepdim=True).square_() / 2
        pull = linear(scaled, self._draws)
        torch.maximum(self.danger, (pull / halves.clamp(min=1e-30)).amax(0), out=self.danger)
        for level, lost in self.informed_losses.items():
            lost |= (pull + (level * log_odds[:, None] - halves / level)).amax(0) >= 0


class _Rivals:
    """The running search for the nearest rival under one noise-free release."""

    def __init__(self, release: Release, true_state: Tensor) -> None:
        self.release, self.code = release, release.code(true_state)
        self.tie = TIE * float(true_state.norm())
        self.margin, self.rival, self.collisions = torch.inf, -1, 0
        self.outranked = False  # Whether a rival with y's code is at least as probable.
        self.noises: dict[str, _Noise] = {}

    def meet(self, tokens: Int[Tensor, " candidate"], projected: Tensor, log_odds: Tensor) -> None:
        offsets = self.release.quantise(projected) - self.code
        distances = torch.linalg.vector_norm(offsets, dim=1)
        nearest, index = distances.min(0)
        if nearest <= self.tie:
            tied = distances <= self.tie
            self.collisions += int(tied.sum())
            self.outranked |= bool((log_odds[tied] >= 0).any())
        if nearest < self.margin:
            self.margin, self.rival = float(nearest), int(tokens[int(index)])
        for noise in self.noises.values():
            noise.meet(offsets, log_odds)

    def result(self, setting: Setting) -> list[float]:
        recovery, informed = 1.0, float(not self.outranked)
        if setting.noise:
            noise = self.noises[setting.noise_shape]
            recovery = float((setting.noise * noise.danger < 1).float().mean())
            informed = 1 - float(noise.informed_losses[setting.noise].float().mean())
        if self.collisions:
            return [0, self.collisions, self.rival, 0, informed]
        return [self.margin, 0, self.rival, recovery, informed]


def prefix_leakage(
    candidates: Candidates,
    prefix: Int[Tensor, " position"],
    token: int,
    releases: dict[Setting, Release],
    seed: int,
    progress: Progress,
) -> Float[Tensor, "release found"]:
    """The measures in FOUND for each release, from one sweep of the vocabulary after a prefix."""
    true_states, prior = candidates.states(prefix, torch.tensor([token])), candidates.prior(prefix)
    generator = torch.Generator().manual_seed(seed)
    draws = torch.randn(NOISE_DRAWS, true_states.shape[-1], generator=generator).to(true_states)
    searches: dict[Setting, _Rivals] = {}
    sharing: dict[tuple[int, Projection], list[_Rivals]] = defaultdict(list)
    for setting, release in releases.items():
        index = candidates.layers.index(setting.layer)
        if setting.quiet not in searches:
            searches[setting.quiet] = _Rivals(release, true_states[index, 0])
            sharing[index, release.project].append(searches[setting.quiet])
        if release.deviation is not None:
            noise = _Noise(release.deviation / setting.noise, draws)
            noise = searches[setting.quiet].noises.setdefault(setting.noise_shape, noise)
            noise.informed_losses[setting.noise] = noise.danger > 0

    for tokens, states in candidates.rivals(prefix, token, progress):
        size = ROWS_AT_ONCE if states.is_cpu else len(tokens)
        for some, rows in zip(tokens.split(size), states.split(size, dim=1), strict=True):
            log_odds = prior[some] - prior[token]
            for (index, project), group in sharing.items():
                projected = project(rows[index])
                for search in group:
                    search.meet(some, projected, log_odds)
    blind = float((prior[candidates.vocabulary] >= prior[token]).sum() == 1)
    found = [[*searches[setting.quiet].result(setting), blind] for setting in releases]
    return torch.tensor(found, dtype=torch.float64)
