"""Finds the layers of a model that the kernels can compute. The model itself is never changed."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from flray.arithmetic.machine_code import has_avx2
from flray.convolutions.function import PooledConvolution
from flray.hooks import is_hooked

Stage = Callable[[Tensor], Tensor]

SIDES = range(2, 8)
PATTERNS = (
    (nn.Conv2d, nn.MaxPool2d, nn.ReLU),
    (nn.Conv2d, nn.ReLU, nn.MaxPool2d),
    (nn.Conv2d, nn.MaxPool2d),
)


def fused(module: nn.Module) -> Stage:
    """What `module` computes, up to rounding, for a pass that needs no second derivative.

    It looks into `nn.Sequential`s only, since nothing else says in which order its layers run.
    """
    if type(module) is not nn.Sequential or "forward" in vars(module):
        return module
    layers, stages = list(module), list[Stage]()
    while layers:
        block = first_block(layers)
        stages.append(partial(_pooled, block) if block else fused(layers[0]))
        del layers[: len(block) or 1]
    if stages == list(module):
        return module
    twin: Any = copy(module)  # with the same layers, hooks and mode
    twin.forward = partial(_in_turn, stages)
    return twin


def _in_turn(stages: list[Stage], x: Tensor) -> Tensor:
    for stage in stages:
        x = stage(x)
    return x


def first_block(layers: list[Any]) -> list[Any]:
    """The layers at the start that are one pooled convolution, if there is one."""
    kinds = tuple(map(type, layers[:3]))
    pattern = next((each for each in PATTERNS if kinds[: len(each)] == each), None)
    if not (pattern and has_avx2()):
        return []
    block = layers[: len(pattern)]
    is_covered = _is_plain(block[0]) and _halves(block[kinds.index(nn.MaxPool2d)])
    return block if is_covered and not any(map(is_hooked, block)) else []


def _is_plain(layer: nn.Conv2d) -> bool:
    side, padding = layer.weight.shape[2], padding_of(layer)
    form = layer.stride, layer.dilation, layer.groups, layer.padding_mode
    is_square = layer.weight.shape[3] == side and side in SIDES
    return form == ((1, 1), (1, 1), 1, "zeros") and is_square and padding >= 0


def padding_of(layer: nn.Conv2d) -> int:
    """Negative unless it is the same on all four sides."""
    if isinstance(layer.padding, str):
        side = layer.weight.shape[2]
        return 0 if layer.padding == "valid" else side // 2 if side % 2 else -1
    return layer.padding[0] if len(set(layer.padding)) == 1 else -1


def _halves(pool: nn.MaxPool2d) -> bool:
    wanted = (pool.kernel_size, 2), (pool.stride, 2), (pool.padding, 0), (pool.dilation, 1)
    is_plain = not pool.ceil_mode and not pool.return_indices
    return is_plain and all(value in (size, (size, size)) for value, size in wanted)


def _pooled(block: list[Any], x: Tensor) -> Tensor:
    """torch's own layers take what the kernels do not, and raise their own errors."""
    weight, bias, padding = block[0].weight, block[0].bias, padding_of(block[0])
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if _fits(x, weight, bias, padding):
        y, is_finite = PooledConvolution.apply(x, weight, bias, padding, len(block) == 3)
        if is_finite:
            # In torch's layout, on which a later `view` or dropout depends.
            return y if weight.stride(1) == 1 or _is_channels_last(x) else y.contiguous()
    return _in_turn(block, x)


def _is_channels_last(x: Tensor) -> bool:
    return x.stride(1) == 1 and not x.is_contiguous()


def _fits(x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> bool:
    if not all(each.is_cpu and each.dtype == torch.float32 for each in (x, weight, bias)):
        return False
    if torch.is_autocast_enabled("cpu") or x.dim() != 4 or not x.numel() or not weight.numel():
        return False
    has_window = min(x.shape[2:]) + 2 * padding > weight.shape[2]
    return has_window and x.shape[1] == weight.shape[1] and bias.shape == weight.shape[:1]
