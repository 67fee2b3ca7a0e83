"""A causal language model, as the analyses see it. Layer l is block l; the embedding is -1."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from importlib.metadata import version
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.core.cache import Cache, content_key
from engine.core.errors import InputError, LayerscopeError
from engine.core.outcome import Origin
from engine.model.head import Head
from engine.model.sites import EMBEDDING_HOOK, HOOKS, Hook, Point, Shape, attached

SAME_WEIGHTS = {"float32": 0.01, "bfloat16": 0.1, "float16": 0.1}  # Relative rounding of logits.


class _StopError(Exception):
    """Ends a forward pass once the last state that is wanted has been seen."""


@lru_cache(maxsize=1)
def _library_versions() -> list[str]:
    return [version(name) for name in ("layerscope", "transformer-lens", "transformers", "peft")]


class Model:
    """On the CPU the weights load on first use, so a run that is all cached never loads them."""

    def __init__(
        self,
        name: str,
        weights: str,
        device: torch.device,
        dtype: str,
        load: Callable[[torch.device], Any],
    ) -> None:
        self.name = name
        self.revision: str | None = None  # As the user named it.
        self.weights = weights  # The identity: a commit or a hash.
        self.device = device
        self.dtype = dtype
        self.notes: list[str] = []  # What a user should know about how it was loaded.
        self._load = load

    @property
    def key(self) -> str:
        """Names everything that the model's states depend on, for the cache."""
        return content_key(self.weights, self.device.type, self.dtype, _library_versions())

    @cached_property
    def batch_tokens(self) -> int:
        return 2048 if self.device.type == "cpu" else 8192

    def origin(self, data: str, data_hash: str) -> Origin:
        return Origin(self.name, self.weights, str(self.device), self.dtype, data, data_hash)

    @cached_property
    def bridge(self) -> Any:
        bridge = self._load(self.device)
        self.notes += bridge.notes
        return bridge

    @property
    def settings(self) -> dict[str, Any]:
        """The contents of its config.json."""
        return self.bridge.original_model.config.to_dict()

    @property
    def n_layers(self) -> int:
        return len(self.bridge.blocks)

    @property
    def context(self) -> int:
        """The most tokens that one pass can take."""
        return self.bridge.cfg.n_ctx

    @cached_property
    def bos(self) -> int:
        """The token that starts a text: the tokenizer's BOS, or its EOS, or the config's BOS."""
        tokenizer = self.bridge.tokenizer
        configured = getattr(self.bridge.original_model.config, "bos_token_id", None)
        for token in (tokenizer.bos_token_id, tokenizer.eos_token_id, configured):
            if token is not None:
                self.require_embeddings([token])
                return token
        raise InputError(f"The tokenizer of {self.name} has no BOS or EOS token.", "model")

    def encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Token ids with no BOS, even if one was typed in front."""
        for first in range(0, len(texts), 1024):
            chunk = list(texts[first : first + 1024])
            for ids in self.bridge.tokenizer(chunk, add_special_tokens=False)["input_ids"]:
                self.require_embeddings(ids)
                yield ids[self._typed_bos(ids) :]

    def require_embeddings(self, ids: Sequence[int]) -> None:
        """Refuse a token that was added to the tokenizer but not to the model."""
        if (token := max(ids, default=0)) >= self._n_embeddings:
            raise InputError(
                f"{self.name} has no embedding for the token {self.token_label(token)} (id "
                f"{token}): it has {self._n_embeddings} rows. After adding tokens, call "
                "`resize_token_embeddings` and train the new rows.",
                "model",
            )

    @cached_property
    def _n_embeddings(self) -> int:
        return len(self.bridge.W_E)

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
        return ids[ids < self._n_embeddings]

    def shape(self, cache: Cache | None = None) -> Shape:
        key = content_key("shape", self.key, HOOKS)
        found = cache.remember(key, self._measure) if cache else self._measure()
        widths = {site: found[site].tolist() for site in HOOKS}
        return Shape(
            len(widths["resid_post"]), int(found["context"]), widths, bool(found["layer_norm"])
        )

    def _measure(self) -> dict[str, Tensor]:
        """Each site's width in each layer, from a short pass, and two facts from the config."""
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
        tokens = torch.tensor([[self.bos, 5, 6, 7]], device=self.device)
        with torch.no_grad(), attached(hooks):
            self.bridge(tokens, stop_at_layer=n_layers, use_cache=False)
        config = self.bridge.cfg
        layer_norm = config.normalization_type in ("LN", "LNPre") and not config.final_rms
        return widths | {
            "context": torch.tensor(config.n_ctx),
            "layer_norm": torch.tensor(layer_norm),
        }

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
        """The states at some layers of one site, as `read_points` gives them."""
        return self.read_points(tokens, [(site, layer) for layer in layers], reduce, **inputs)

    def read_points(
        self,
        tokens: Int[Tensor, "batch position"],
        points: Sequence[Point],
        reduce: Callable[[Float[Tensor, "batch position width"]], Tensor] = lambda state: state,
        **inputs: Tensor,
    ) -> list[Tensor]:
        """The float32 states at each point, each through `reduce`, from a pass that ends there.

        Pad on the right, with any token: a causal model needs no mask for that.
        """
        self.require_embeddings([int(tokens.max())])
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
            message = f"{self.name} gives NaN or infinity at layer {layer} in {self.dtype}."
            if self.dtype != "float32":
                message += " Use float32."
            raise LayerscopeError(message)

    def with_bos(self, tokens: Int[Tensor, "batch position"]) -> Int[Tensor, "batch position+1"]:
        return torch.nn.functional.pad(tokens, (1, 0), value=self.bos)

    def logits(self, tokens: Int[Tensor, "batch position"]) -> Tensor:
        """The model's own output."""
        self.require_head()
        return self._logits(tokens)

    def require_head(self) -> None:
        """Refuse a model whose files or class give it no way to predict tokens."""
        if reason := self.bridge.no_head:
            message = f"{self.name} has no language-model head: {reason}."
            raise InputError(f"{message} Probes need none, but this analysis does.", "model")

    def _logits(self, tokens: Int[Tensor, "batch position"]) -> Tensor:
        with torch.no_grad():
            return self.bridge(tokens.to(self.device), use_cache=False).float()

    @cached_property
    def head(self) -> Head:
        """The whole head, shown to turn the last block's output into the model's own output."""
        self.require_head()
        bridge = self.bridge
        dtype = getattr(torch, self.dtype)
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

    def state_signature(self) -> Float[Tensor, "layer width"]:
        """A signature that needs no head: a fixed text's last state, from the embedding up."""
        ids = self.with_bos(torch.tensor([next(self.encode(["The quick brown fox"]))[:8]]))
        layers = range(-1, self.n_layers)
        return torch.stack(self.read(ids, "resid_post", layers, lambda x: x[0, -1])).cpu()

    @property
    def _sample(self) -> Tensor:
        n_tokens = min(len(self.bridge.tokenizer), self._n_embeddings)
        return self.with_bos(torch.arange(1, 8)[None] * 37 % n_tokens)

    @cached_property
    def _sample_logits(self) -> Tensor:
        return self._logits(self._sample)

    def require_weights(self, signature: Tensor, what: str, field: str) -> None:
        """Refuse something that was made for a model with another `signature`."""
        if not self.agrees(self.signature, signature):
            message = f"This {what} was made for other weights than those of {self.name}."
            raise InputError(message, field)

    def agrees(self, own: Tensor, other: Tensor) -> bool:
        """Whether two signatures differ by no more than this model's rounding."""
        same = own.shape == other.shape
        return same and bool((own - other).norm() <= SAME_WEIGHTS[self.dtype] * own.norm())

    def token_label(self, token: int) -> str:
        from engine.model.tokens import token_label

        return token_label(self.bridge.tokenizer, token)
