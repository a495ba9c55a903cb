"""The pretend device catches planted mistakes, and allows what CUDA allows."""

import numpy as np
import pytest
import torch
from torch import nn

from flray import registry
from flray.simulation import worker
from flray.training.trainer import Trainer
from tests.data.samples import trained
from tests.gpu.pretend import Refused, pretend_cuda
from tests.gpu.test_cells import (
    CELL,
    MODELS,
    assert_follows_the_cpu,
    assert_weights_stay_in_the_vector,
    cell_with,
)


@pytest.fixture
def x():
    with pretend_cuda():
        yield torch.arange(4.0, device="cuda")


def gradient_on_the_wrong_device(x):
    result = x.requires_grad_() * x
    result.register_hook(lambda gradient: torch.from_numpy(np.ones(4, np.float32)))
    result.sum().backward()


MISTAKES = {
    "factory": (lambda x: x + torch.ones(4), "two devices"),
    "from NumPy": (lambda x: x * torch.from_numpy(np.ones(4)), "two devices"),
    "module": (lambda x: nn.Linear(4, 1)(x), "two devices"),
    "index of the CPU's tensor": (lambda x: torch.ones(4)[x.long()], "two devices"),
    "index_select": (lambda x: x.index_select(0, torch.tensor([1])), "two devices"),
    "sum in place": (lambda x: torch.zeros(()).add_(x.sum()), "two devices"),
    "stacked scalars": (lambda x: torch.stack([x.sum(), torch.tensor(1.0)]), "two devices"),
    "backward": (gradient_on_the_wrong_device, "two devices"),
    "numpy": (lambda x: x[1:].double().numpy(), "NumPy"),
    "asarray": (np.asarray, "NumPy"),
    "generator": (lambda x: x.normal_(generator=torch.Generator()), "generator"),
    "drawn": (lambda x: torch.rand(2, device=x.device, generator=torch.Generator()), "generator"),
    "integer product": (lambda x: x.long() @ x.long(), "integers"),
    "median": (lambda x: x.median(dim=0), "not deterministic"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_refuses(x, mistake):
    planted, message = MISTAKES[mistake]
    with pytest.raises(Refused, match=message):
        planted(x)


def test_it_allows_scalars_indices_and_copies_from_the_cpu(x):
    found = (x * torch.tensor(2.0))[torch.tensor([3, 1])]
    assert found.is_cuda
    assert torch.empty(2).copy_(found).numpy().tolist() == [6, 2]
    x.cpu().zero_()
    assert x.tolist() == [0, 1, 2, 3]
    (gradient,) = torch.autograd.grad(x.requires_grad_().cpu().square().sum(), x)
    assert gradient.is_cuda


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1.0]),
    ],
)
def test_it_refuses_a_wait_in_a_capture(x, wait):
    with pytest.raises(Refused, match="capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(x)


def test_a_capture_computes_nothing_and_a_replay_runs_no_python(x):
    graph, rate = torch.cuda.CUDAGraph(), 2
    with torch.cuda.graph(graph):
        x += rate * x
    assert x.tolist() == [0, 1, 2, 3]
    rate = 0
    graph.replay()
    graph.replay()
    assert x.tolist() == [0, 9, 18, 27]


@pytest.mark.parametrize(
    ("kind", "name", "method"),
    [
        ("attack", "label_flip", "poison_data"),
        ("attack", "alie", "craft"),
        ("defense", "foolsgold", "aggregate"),
    ],
)
def test_a_cell_shows_a_mistake_in_a_component(kind, name, method, monkeypatch, tmp_path):
    component = registry.built_ins(kind)[name]
    right = getattr(component, method)

    def wrong(self, values, *rest):
        return right(self, values + torch.zeros(values.shape), *rest)

    monkeypatch.setattr(component, method, wrong)
    with pytest.raises(Refused, match="two devices"):
        assert_follows_the_cpu(pretend_cuda, cell_with(kind, name, tmp_path))


def test_a_cell_shows_a_replay_of_a_stale_batch(monkeypatch):
    def replay(self, batch):
        if not self._graphs:
            self._graphs[0] = self._record(batch)
        self._graphs[0][0].replay()

    monkeypatch.setattr(Trainer, "_replay", replay)
    with pytest.raises(AssertionError):
        assert_follows_the_cpu(pretend_cuda, CELL | {"model": "logistic"})


@pytest.mark.parametrize(
    ("skipped", "model", "attack", "message"),
    [
        ("make_gpu_repeatable", "Attending", "none", "attention"),
        ("choose_gpu_kernels", "Recurrent", "a3fl", "training mode"),
        ("choose_gpu_kernels", "Recurrent", "alternating_min", "training mode"),
        ("choose_gpu_kernels", "Recurrent", "lml", "second derivative"),
    ],
)
def test_a_cell_shows_a_setting_left_out(skipped, model, attack, message, monkeypatch):
    monkeypatch.setattr(worker, skipped, lambda *_: None)
    with pytest.raises(Refused, match=message), pretend_cuda():
        trained("cuda", **CELL | {"model": f"{MODELS}:{model}", "attack": attack})


@pytest.mark.slow
def test_it_sees_the_attention_of_a_pretrained_model(monkeypatch, tmp_path):
    monkeypatch.setattr(worker, "make_gpu_repeatable", lambda: None)
    values = cell_with("model", "transformers", tmp_path)
    with pytest.raises(Refused, match="attention"), pretend_cuda():
        trained("cuda", **values)


def test_it_shows_weights_that_cudnn_has_moved(monkeypatch):
    monkeypatch.setattr(worker, "choose_gpu_kernels", lambda module: None)
    with pytest.raises(AssertionError):
        assert_weights_stay_in_the_vector(pretend_cuda)
