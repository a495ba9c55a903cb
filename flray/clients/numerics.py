"""The settings of torch that decide a result's bits."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch import fx, nn

GPU_NUMERICS = (
    "tf32 off, deterministic algorithms on, fused attention off, cudnn benchmark off, "
    "cudnn off for recurrent models"
)
"""As a run's tag says it."""


def make_gpu_repeatable() -> None:
    """Before the process first uses the GPU."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    # A user's model may have a layer with no deterministic form, and torch then names it.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Under `warn_only`, the fused kernels keep a backward pass that is not deterministic.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)


def choose_gpu_kernels(module: nn.Module) -> None:
    """Turns cuDNN off for a recurrent model and on for any other, before its first pass.

    cuDNN's RNN has no backward pass in eval mode and no second derivative, which attacks and
    inversion take. And `flatten_parameters` would move its weights out of the network's vector.
    """
    torch.backends.cudnn.enabled = not any(map(_is_recurrent, module.modules()))


def _is_recurrent(layer: nn.Module) -> bool:
    if isinstance(layer, fx.GraphModule):  # an exported model has calls in place of layers
        return bool(re.search(r"aten\.(lstm|gru|rnn_tanh|rnn_relu)\.", layer.code))
    return isinstance(layer, nn.RNNBase)


@contextmanager
def as_in_a_worker() -> Iterator[None]:
    """The driver must compute what any other process would, whatever its caller has set."""
    cpu: Any = torch.backends.mkldnn
    wanted = [(each, "fp32_precision", "ieee") for each in (cpu.matmul, cpu.conv, cpu.rnn)]
    with ExitStack() as restore, threadpool_limits(1):
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        # These belong to the caller's thread, of which a forked worker is a copy.
        restore.enter_context(torch.inference_mode(False))
        restore.enter_context(torch.enable_grad())
        restore.enter_context(torch.autocast("cpu", enabled=False))
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        for owner, name, value in [*wanted, (cpu, "enabled", True)]:
            if getattr(owner, name) not in (value, "none"):
                restore.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield
