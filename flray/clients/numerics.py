"""How torch computes on a GPU, where its defaults trade the same bits for speed."""

import os

import torch

GPU_NUMERICS = "tf32 off, deterministic algorithms on, cudnn benchmark off"
"""As a run's tag says it."""


def make_gpu_repeatable() -> None:
    """Before the process first uses the GPU."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    # A user's model may have a layer with no deterministic form, and torch then names it.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
