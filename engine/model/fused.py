"""Fused projections (query, key and value, or gate and up), split by their output.

TransformerLens splits the weight matrix, which copies it in some families and leaves an adapter
on it out. Here the fused module itself runs, once, and each part takes its columns.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

SPLITTERS = ("split_qkv_matrix", "split_gate_up_matrix")
Splitter = Callable[[Any], tuple[nn.Module, ...]]


def split_outputs(family: Any) -> None:
    """Make a TransformerLens family split its fused projections' outputs, not their weights."""
    components = list(family.component_mapping.values())
    while components:
        component = components.pop()
        components += component.submodules.values()
        for name in SPLITTERS:
            if name in vars(component):
                setattr(component, name, _by_output(getattr(component, name)))


class _FusedOutput:
    """A fused module's output, kept from the first part that asks for it until the last."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.kept: tuple[Tensor, Tensor] | None = None

    def __call__(self, states: Tensor, last: bool) -> Tensor:
        if self.kept is not None and self.kept[0] is states:
            output = self.kept[1]
        else:
            output = self.module(states)
        self.kept = None if last else (states, output)
        return output


class _Part(nn.Module):
    """Some columns of a fused module's output."""

    def __init__(self, output: _FusedOutput, columns: Tensor, last: bool) -> None:
        super().__init__()
        self.output, self.columns, self.last = output, columns, last
        self.out_features = len(columns)

    def forward(self, states: Tensor) -> Tensor:
        return self.output(states, self.last).index_select(-1, self.columns)


def _by_output(split_weights: Splitter) -> Splitter:
    def split(parent: Any) -> tuple[nn.Module, ...]:
        name, fused = max(parent.named_children(), key=lambda child: _widths(child[1]))
        # The family's own splitter, given rows that hold their numbers, says whose each row is.
        stand_in = copy.copy(parent)
        stand_in._modules = parent._modules | {name: _numbered(fused)}
        with torch.device("meta"):
            parts: Any = split_weights(stand_in)
        output = _FusedOutput(fused)
        return tuple(
            _Part(output, part.weight[:, 0].to(fused.weight.device, torch.int64), part is parts[-1])
            for part in parts
        )

    return split


def _widths(module: Any) -> tuple[int, int]:
    """A projection's output and input widths, or zeros for any other module."""
    if hasattr(module, "nf"):
        return module.nf, module.nx
    return getattr(module, "out_features", 0), getattr(module, "in_features", 0)


def _numbered(fused: Any) -> nn.Module:
    """A projection of the same layout, whose weights for output i all equal i."""
    n_out, n_in = _widths(fused)
    numbers = torch.arange(n_out, dtype=torch.float32, device="cpu")
    rows = numbers[:, None].expand(n_out, n_in)
    base = fused.get_base_layer() if hasattr(fused, "get_base_layer") else fused
    transposed = isinstance(base, Conv1D)
    with torch.device("meta"):
        numbered: Any = Conv1D(n_out, n_in) if transposed else nn.Linear(n_in, n_out)
    numbered.weight = nn.Parameter(rows.T if transposed else rows, requires_grad=False)
    numbered.bias = None if base.bias is None else nn.Parameter(numbers, requires_grad=False)
    return numbered
