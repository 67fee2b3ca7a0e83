"""Matrix products at the processor's full rate.

Torch sends float32 products on x86 to its BLAS, which on some processors runs at less than half the
rate of the oneDNN kernels that Torch also ships. Both are plain float32.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
SMALLEST_PRODUCT = 2**22  # Below this many multiplications, the set-up costs more than it saves.
TALLY = {"operations": 0}  # In this process, for benchmarks to set against the machine's rate.


def linear(
    x: Float[Tensor, "*batch n_in"],
    weight: Float[Tensor, "n_out n_in"],
    bias: Float[Tensor, " n_out"] | None = None,
) -> Float[Tensor, "*batch n_out"]:
    """`torch.nn.functional.linear`, gradients included."""
    TALLY["operations"] += 2 * x.numel() * len(weight)
    suited = ONEDNN and x.is_cpu and x.dtype == weight.dtype == torch.float32
    if not suited or x.numel() * len(weight) < SMALLEST_PRODUCT:
        return torch.nn.functional.linear(x, weight, bias)
    product = _Linear.apply(x.reshape(-1, x.shape[-1]), weight, bias)
    return product.view(*x.shape[:-1], len(weight))


def fast_half(device: torch.device) -> torch.dtype:
    """The dtype for rough products: bfloat16 where the device has it natively, else float32."""
    native = {"cpu": torch.cpu._is_avx512_bf16_supported, "cuda": torch.cuda.is_bf16_supported}
    return torch.bfloat16 if device.type in native and native[device.type]() else torch.float32


def places_above(values: Tensor, threshold: Tensor | float) -> Int[Tensor, " place"]:
    """The flat indices of the values above a threshold. NumPy finds a few faster than Torch."""
    if not values.is_cpu:
        return (values > threshold).flatten().nonzero()[:, 0]
    if values.dtype == torch.bfloat16 and isinstance(threshold, float) and threshold > 0:
        # NumPy has no bfloat16, but the bits of positive floats are ordered like integers.
        bits = np.float32(threshold).view(np.int32) >> 16
        return torch.from_numpy(np.flatnonzero(values.view(torch.int16).numpy() > int(bits)))
    limit = threshold.numpy() if isinstance(threshold, Tensor) else threshold
    return torch.from_numpy(np.flatnonzero(values.float().numpy() > limit))


def scratch(*shape: int) -> Tensor:
    """Uninitialised CPU float64. NumPy asks for huge pages, which makes the first write cheaper."""
    return torch.from_numpy(np.empty(shape))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        if not (weight.is_contiguous() or weight.T.is_contiguous()):
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            linear(grad, weight.T) if needs_x else None,
            linear(grad.T, x.T) if needs_weight else None,
            grad.sum(0) if needs_bias else None,
        )
