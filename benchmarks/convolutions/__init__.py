"""Faster CPU arithmetic for `cnn` and `cnn2`, for long grids. It needs g++ and AVX2.

The layers compute what torch's do, up to rounding, and draw no random numbers. Rounding can tip a
ReLU whose input is exactly 0, as on a blank background while the biases are still 0.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

CHANNELS, INPUTS = 32, 768  # the kernels take whole multiples


@cache
def _library() -> ctypes.CDLL:
    source = Path(__file__).with_name("kernels.cpp")
    options = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["g++", *options, source, "-o", f"{folder}/kernels.so"], check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


def _call(name: str, shape: tuple[int, ...], *tensors: Tensor) -> None:
    addresses = (ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors)
    getattr(_library(), name)((ctypes.c_int * len(shape))(*shape), *addresses)


class _Block(torch.autograd.Function):
    """Images and filters are channels last."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor, pool: int, relu: bool) -> Tensor:
        x, w, (samples, height, width, channels) = x.contiguous(), w.contiguous(), x.shape
        y = torch.empty(samples, (height - 2) // pool, (width - 2) // pool, len(w))
        winner, ctx.shape = torch.empty_like(y, dtype=torch.int32), (*x.shape, len(w), pool, relu)
        if channels == 1:
            _call("grey", ctx.shape, x, torch.cat([w.view(-1, 9).T, bias[None]]), y, winner)
        else:
            _call("deep", ctx.shape, x, w, bias, y, winner)
        ctx.save_for_backward(x, w, winner)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w, winner = ctx.saved_tensors
        if x.shape[-1] == 1:
            taps = torch.zeros(10, len(w))
            _call("grey_slopes", ctx.shape, x, dy.contiguous(), winner, taps)
            return None, taps[:9].T.reshape(w.shape), taps[9], None, None
        slopes = torch.zeros_like(x), torch.zeros_like(w), torch.zeros(len(w))
        _call("deep_slopes", ctx.shape, x, w, dy.contiguous(), winner, *slopes)
        return *slopes, None, None


class _Wide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        x, y = x.contiguous(), bias.repeat(len(x), 1)
        _call("wide", (*x.shape, len(w)), x, w, y)
        ctx.save_for_backward(x, w)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        x, w = ctx.saved_tensors
        slopes = torch.empty_like(x), torch.empty_like(w)
        _call("wide_slopes", (*x.shape, len(w)), x, w, dy.contiguous(), *slopes)
        return *slopes, dy.sum(0)


def _is_plain(layer: nn.Module, kind: type, x: Tensor) -> bool:
    # A hook wants the layer's own output and second derivatives, as `lml` does.
    is_float = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return type(layer) is kind and layer.bias is not None and is_float and not layer._forward_hooks


def _is_wide(layer: nn.Module, x: Tensor) -> bool:
    if not _is_plain(layer, nn.Linear, x) or x.dim() != 2:
        return False
    return layer.in_features % INPUTS == 0 and layer.out_features % CHANNELS == 0


def _is_covered(layer: nn.Module, x: Tensor, is_pooled: bool) -> bool:
    if not _is_plain(layer, nn.Conv2d, x):
        return False
    form = layer.kernel_size, layer.stride, layer.dilation, layer.groups, layer.padding_mode
    is_plain = form == ((3, 3), (1, 1), (1, 1), 1, "zeros") and layer.padding in ((0, 0), (1, 1))
    is_grey = layer.in_channels == 1 and not x.requires_grad
    is_deep = layer.in_channels % CHANNELS == 0 and is_pooled
    return is_plain and (is_grey or is_deep) and layer.out_channels % CHANNELS == 0


def _halves(layer: nn.Module) -> bool:
    if type(layer) is not nn.MaxPool2d or layer.padding or layer.ceil_mode or layer.dilation != 1:
        return False
    return layer.kernel_size in (2, (2, 2)) and layer.stride == layer.kernel_size


def _forward(self: nn.Sequential, x: Tensor) -> Tensor:
    layers = list(self)
    while layers:
        layer = layers.pop(0)
        is_pooled = bool(layers) and _halves(layers[0])
        if not _is_covered(layer, x, is_pooled):
            x = _Wide.apply(x, layer.weight, layer.bias) if _is_wide(layer, x) else layer(x)
            continue
        del layers[:is_pooled]
        has_relu = bool(layers) and type(layers[0]) is nn.ReLU
        del layers[:has_relu]
        x, w = x.permute(0, 2, 3, 1), layer.weight.permute(0, 2, 3, 1)
        x = pad(x, (0, 0, 1, 1, 1, 1)) if any(layer.padding) else x
        x = _Block.apply(x, w, layer.bias, 1 + is_pooled, has_relu).permute(0, 3, 1, 2)
    return x


@contextmanager
def fast_convolutions() -> Iterator[None]:
    """Every `nn.Sequential` in this process uses the kernels for the layers that they cover."""
    _library()
    with patch.object(nn.Sequential, "forward", _forward):
        yield
