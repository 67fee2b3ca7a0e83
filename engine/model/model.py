"""A causal language model, as the analyses see it. Layer l is block l; the embedding is -1."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.core.cache import Cache, content_key
from engine.core.config import RunConfig
from engine.core.errors import InputError, LayerscopeError
from engine.core.outcome import Origin
from engine.model.head import Head
from engine.model.sites import EMBEDDING_HOOK, HOOKS, Hook, Point, Shape, attached
from engine.model.source import fingerprint

SAME_WEIGHTS = {"float32": 0.01, "bfloat16": 0.1, "float16": 0.1}  # Relative rounding of logits.


class _StopError(Exception):
    """Ends a forward pass once the last state that is wanted has been seen."""


def open_model(name: str, revision: str | None, config: RunConfig) -> "Model":
    """The last model opened stays loaded, for as long as its weights are unchanged."""
    weights = fingerprint(name, revision)
    return _open(name, revision, weights, choose_device(config.device), config.dtype)


def reopen_model(name: str, revision: str | None, weights: str, config: RunConfig) -> "Model":
    """The model with exactly the `weights` that a stored run recorded."""
    if not Path(name).is_dir():
        revision = weights
    if fingerprint(name, revision) != weights:
        raise InputError(f"The weights of {name} have changed since that run.", "model")
    return open_model(name, revision, config)


def choose_device(wanted: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(wanted, wanted)
    if name not in present:
        raise InputError(f"There is no {wanted} device here, only {', '.join(present)}.", "device")
    return torch.device(name)


@lru_cache(maxsize=1)
def _open(*identity: Any) -> "Model":
    return Model(*identity)


class Model:
    """The weights load on first use, so a run that is all cached never loads them."""

    def __init__(
        self, name: str, revision: str | None, weights: str, device: torch.device, dtype: str
    ) -> None:
        self.name, self.revision, self.weights = name, revision, weights
        self.device, self.dtype = device, dtype
        libraries = [version(name) for name in ("layerscope", "transformer-lens", "transformers")]
        self.key = content_key(weights, device.type, dtype, libraries)
        self.notes: list[str] = []
        self.batch_tokens = 2048 if device.type == "cpu" else 8192

    def origin(self, data: str, data_hash: str) -> Origin:
        return Origin(self.name, self.weights, str(self.device), self.dtype, data, data_hash)

    @cached_property
    def bridge(self) -> Any:
        from engine.model.boot import boot  # Importing TransformerLens takes seconds.

        return boot(self.name, self.revision, self.device, getattr(torch, self.dtype))

    @cached_property
    def bos(self) -> int:
        tokenizer = self.bridge.tokenizer
        return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id

    def encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Token ids with no BOS, even if one was typed in front."""
        for first in range(0, len(texts), 1024):
            chunk = list(texts[first : first + 1024])
            for ids in self.bridge.tokenizer(chunk, add_special_tokens=False)["input_ids"]:
                yield ids[self._typed_bos(ids) :]

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """The characters that each of `encode`'s tokens covers."""
        found = self.bridge.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        if "offset_mapping" not in found:
            raise InputError(f"The tokenizer of {self.name} gives no offsets.", "model")
        return found["offset_mapping"][self._typed_bos(found["input_ids"]) :]

    def _typed_bos(self, ids: list[int]) -> int:
        return next((n for n, token in enumerate(ids) if token != self.bos), len(ids))

    def encode_prompt(self, prompt: str, most: int) -> list[int]:
        [ids] = self.encode([prompt])
        if not 1 <= len(ids) <= most:
            message = f"The prompt has {len(ids)} tokens; it must have 1 to {most}."
            raise InputError(message, "prompt")
        return ids

    def decode(self, ids: list[int]) -> str:
        return self.bridge.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    @property
    def embeddings(self) -> Float[Tensor, "row width"]:
        return self.bridge.W_E.detach().float()

    @cached_property
    def vocabulary(self) -> Int[Tensor, " token"]:
        """The ids that the tokenizer can produce, in order. The embedding may have more rows."""
        ids = torch.tensor(sorted(set(self.bridge.tokenizer.get_vocab().values())))
        return ids[ids < len(self.bridge.W_E)]

    def shape(self, cache: Cache) -> Shape:
        found = cache.remember(content_key("shape", self.key, HOOKS), self._measure)
        widths = {site: found[site].tolist() for site in HOOKS}
        return Shape(len(widths["resid_post"]), int(found["context"]), widths)

    def _measure(self) -> dict[str, Tensor]:
        """Each site's width, from a pass that also shows that no state sees later tokens."""
        n_layers = self.bridge.cfg.n_layers
        widths = {site: torch.zeros(n_layers, dtype=torch.int64) for site in HOOKS}

        def record(site: str, layer: int, state: Tensor) -> None:
            widths[site][layer] = state.shape[-1]

        hooks: dict[Any, Hook] = {
            point: partial(record, site, layer)
            for site in HOOKS
            for layer in range(n_layers)
            if (point := self._point(site, layer)) is not None
        }
        tokens = torch.tensor([[self.bos, 5, 6, 7], [self.bos, 5, 8, 9]], device=self.device)
        with torch.no_grad(), attached(hooks):
            first, second = self.bridge(tokens, stop_at_layer=n_layers, use_cache=False)[:, :2]
        if (first - second).norm() > 1e-3 * first.norm():
            raise InputError(f"{self.name} is not a causal model: it sees later tokens.", "model")
        return widths | {"context": torch.tensor(self.bridge.cfg.n_ctx)}

    @cached_property
    def _points(self) -> dict[str, Any]:
        return dict(self.bridge.hook_dict)

    def _point(self, site: str, layer: int) -> Any:
        point = self._points.get(EMBEDDING_HOOK if layer == -1 else HOOKS[site].format(layer))
        # A mixture of experts has no one layer of neurons; the name then stands for its output.
        if site == "mlp_post" and point is self._points.get(f"blocks.{layer}.mlp.hook_out"):
            return None
        return point

    def read(
        self,
        tokens: Int[Tensor, "batch position"],
        site: str,
        layers: Sequence[int],
        reduce: Callable[[Float[Tensor, "batch position width"]], Tensor] = lambda state: state,
        **inputs: Tensor,
    ) -> list[Tensor]:
        """`read_points` for one site."""
        return self.read_points(tokens, [(site, layer) for layer in layers], reduce, **inputs)

    def read_points(
        self,
        tokens: Int[Tensor, "batch position"],
        points: Sequence[Point],
        reduce: Callable[[Float[Tensor, "batch position width"]], Tensor] = lambda state: state,
        **inputs: Tensor,
    ) -> list[Tensor]:
        """`reduce` of the float32 states at each point, in one pass that stops at the last.

        Pad on the right, with any token: a causal model needs no mask for that.
        """
        found: dict[Point, Tensor] = {}

        def keep(point: Point, state: Tensor) -> None:
            found[point] = reduce(state.reshape(*tokens.shape, -1).float())
            self.require_finite(found[point], point[1])
            if len(found) == len(points):
                raise _StopError

        hooks = {self._point(*point): partial(keep, point) for point in points}
        with torch.no_grad(), attached(hooks), contextlib.suppress(_StopError):
            self.bridge(tokens.to(self.device), use_cache=False, **inputs)
        return [found[point] for point in points]

    def hooked(self, site: str, hooks: Mapping[int, Hook]) -> contextlib.AbstractContextManager:
        """Call each layer's hook on the site's states. A tensor that it returns replaces them."""
        return attached({self._point(site, layer): hook for layer, hook in hooks.items()})

    def require_finite(self, values: Tensor, layer: int) -> None:
        if not (values.amax().isfinite() and values.amin().isfinite()):
            raise LayerscopeError(
                f"{self.name} gives NaN or infinity at layer {layer} in {self.dtype}."
                + " Use float32." * (self.dtype != "float32")
            )

    def with_bos(self, tokens: Int[Tensor, "batch position"]) -> Int[Tensor, "batch position+1"]:
        return torch.nn.functional.pad(tokens, (1, 0), value=self.bos)

    def logits(self, tokens: Int[Tensor, "batch position"]) -> Tensor:
        """The model's own output."""
        with torch.no_grad():
            return self.bridge(tokens.to(self.device), use_cache=False).float()

    @cached_property
    def head(self) -> Head:
        """The whole head, shown to turn the last block's output into the model's own output."""
        bridge, dtype = self.bridge, getattr(torch, self.dtype)
        norm = getattr(bridge, "ln_final", lambda states: states)
        weight = bridge.W_U.T.detach().float()
        head = Head(
            lambda states: norm(states.to(dtype)).float(),
            weight,
            bridge.b_U.detach().float().expand(len(weight)),
            bridge.adapter.apply_output_logits_transform,
        )
        [last] = self.read(self._sample, "resid_post", [bridge.cfg.n_layers - 1])
        gap = torch.inf
        if last.shape[-1] == weight.shape[1]:
            ours, own = (
                x.cpu().double().log_softmax(-1) for x in (head(last), self._sample_logits)
            )
            gap = float((own.exp() * (own - ours)).sum(-1).max())
        if not gap <= (1e-6 if self.dtype == "float32" else 1e-2):
            raise InputError(
                f"The output of {self.name} in {self.dtype} is not its final norm and unembedding "
                f"applied to its last block's output (KL {gap:.2g}), so it cannot be decoded.",
                "model",
            )
        return head

    @property
    def signature(self) -> Tensor:
        """Some logits on a fixed input: the same for the same weights, wherever they are kept."""
        logits = self._sample_logits[0, 1:, :64].cpu()
        return logits - logits.mean(1, keepdim=True)

    @property
    def _sample(self) -> Tensor:
        return self.with_bos(torch.arange(1, 8)[None] * 37 % len(self.bridge.tokenizer))

    @cached_property
    def _sample_logits(self) -> Tensor:
        return self.logits(self._sample)

    def require_weights(self, signature: Tensor, what: str, field: str) -> None:
        own = self.signature
        same = own.shape == signature.shape
        if not same or (own - signature).norm() > SAME_WEIGHTS[self.dtype] * own.norm():
            message = f"This {what} was made for other weights than those of {self.name}."
            raise InputError(message, field)

    def token_label(self, token: int) -> str:
        from engine.model.tokens import token_label

        return token_label(self.bridge.tokenizer, token)
