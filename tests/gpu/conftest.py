from contextlib import nullcontext

import pytest
import torch

from flray.clients.numerics import make_gpu_repeatable
from tests.gpu.pretend import pretend_cuda


@pytest.fixture(autouse=True)
def _settings_come_back():
    """A worker on a GPU sets them for its whole process."""
    cudnn, attention = torch.backends.cudnn, torch.nn.attention
    before = cudnn.enabled, cudnn.deterministic, cudnn.allow_tf32
    kinds = ("MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION")
    with attention.sdpa_kernel([getattr(attention.SDPBackend, kind) for kind in kinds]):
        yield
    cudnn.enabled, cudnn.deterministic, cudnn.allow_tf32 = before
    torch.use_deterministic_algorithms(False)


@pytest.fixture(autouse=True)
def _the_smallest_matrix_is_worth_a_gpu(monkeypatch):
    monkeypatch.setattr("flray.transports.plain.WORTH_A_GPU", 0)


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """Inside `with gpu():` there is a device "cuda"."""
    make_gpu_repeatable()
    return pretend_cuda if request.param == "pretend" else nullcontext
