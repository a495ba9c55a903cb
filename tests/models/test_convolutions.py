"""The compiled convolutions compute what torch's layers do, and leave to those what they cannot."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from flray.arithmetic.machine_code import has_avx2
from flray.convolutions import function, fusing
from flray.convolutions.fusing import fused
from flray.data.dataset import DataShape
from flray.models.cnn import Cnn
from flray.models.two_convolutions import Cnn2, LeNet
from tests.local import pretending, simulate
from tests.spies import spy

pytestmark = pytest.mark.skipif(not has_avx2(), reason="the kernels need AVX2")

# Samples, channels, height, width, filters, side, padding, and whether there is a ReLU.
SHAPES = [
    (3, 1, 9, 12, 23, 3, 1, True),
    (1, 3, 7, 6, 5, 2, 0, False),
    (5, 37, 7, 9, 67, 3, 1, True),
    (2, 21, 11, 8, 50, 5, 0, True),
    *(
        pytest.param(shape, marks=pytest.mark.slow)
        for shape in [
            (1, 8, 4, 4, 1, 3, 0, False),
            (37, 128, 3, 3, 128, 3, 1, True),
            (2, 3, 5, 5, 130, 7, 3, True),
            (4, 7, 2, 3, 16, 3, 2, False),
            (2, 15, 13, 13, 31, 4, 1, True),
            (33, 1, 6, 6, 48, 5, 0, False),
        ]
    ),
]


@pytest.fixture
def runs(monkeypatch):
    """The calls of a kernel."""
    return spy(monkeypatch, function, "_run")


def case(shape, whole=False):
    samples, channels, height, width, filters, side, padding, has_relu = shape
    torch.manual_seed(0)
    layers = nn.Conv2d(channels, filters, side, padding=padding), nn.MaxPool2d(2), nn.ReLU()
    module = nn.Sequential(*layers[: 2 + has_relu])
    x = torch.randn(samples, channels, height, width)
    for tensor in (x, *module.parameters()) if whole else ():
        tensor.data = torch.randint_like(tensor, -1, 2)
    return module, x


def passes(forward, module, x):
    """The output, and the gradients of a sum of it under small whole weights."""
    x = x.clone().requires_grad_()
    y = forward(x)
    weights = (torch.arange(y.numel()) * 5 % 7 - 3).view(y.shape).to(y)
    return [y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], weights)]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True, check_dtype=False)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_whole_numbers_give_exactly_torchs_results_with_all_their_ties(shape, runs):
    module, x = case(shape, whole=True)
    found, exact = passes(fused(module), module, x), deepcopy(module).double()
    assert len(runs) == 2
    assert_same(found, passes(exact, exact, x.double()))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_other_numbers_are_right_to_float32s_rounding(shape, runs):
    module, x = case(shape)
    found, exact = passes(fused(module), module, x), deepcopy(module).double()
    assert len(runs) == 2
    for ours, right in zip(found, passes(exact, exact, x.double()), strict=True):
        assert (ours - right).norm() <= 1e-6 * right.norm()


@pytest.mark.parametrize("shape", [SHAPES[2], *SHAPES[-2:]], ids=str)
def test_the_width_of_the_processors_vectors_changes_no_bit(shape, monkeypatch, runs):
    module, x = case(shape)
    found = []
    for lanes in (8, 16):
        monkeypatch.setattr(function, "lanes", lambda lanes=lanes: lanes)
        found.append(passes(fused(module), module, x))
    assert len({id(kernel) for kernel, *_ in runs}) == 4
    assert_same(*found)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_kernel_stays_inside_its_arrays(shape, monkeypatch):
    """Each array ends where a page that cannot be touched begins."""
    module, x = case(shape)
    expected, real = passes(fused(module), module, x), function._run

    def fenced(array):
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = torch.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype=torch.uint8)
        fence = ctypes.c_void_p(memory.data_ptr() + size)
        assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
        return memory[size - array.nbytes : size].view(array.dtype).copy_(array.flatten())

    def run(kernel, windows, *arrays):
        copies = [fenced(array) for array in arrays]
        real(kernel, windows, *copies)
        for array, copy in zip(arrays, copies, strict=True):
            array.data.copy_(copy.view(array.shape))

    monkeypatch.setattr(function, "_run", run)
    assert_same(passes(fused(module), module, x), expected)


def test_neither_other_samples_nor_other_threads_change_a_bit():
    module, x = case(SHAPES[2])
    together = passes(fused(module), module, x)
    assert_same(torch.cat([fused(module)(each) for each in x.split(1)]), together[0])
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: passes(fused(module), module, x), range(6)):
            assert_same(found, together)


def test_a_blank_patch_gives_exactly_the_bias():
    module, x = case(SHAPES[2])
    module[0].weight.data, x = -module[0].weight.abs(), x.abs()
    module[0].bias.data.zero_()
    x[:, :, :2] = x[:, :, 4:] = 0
    y, *_, by_bias = passes(fused(module), module, x)
    assert not y.any() and not by_bias.any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 3e38])
@pytest.mark.parametrize("where", ["first pixel", "last pixel", "weight", "bias"])
@pytest.mark.parametrize("shape", SHAPES[2:4], ids=str)
def test_what_is_not_finite_spreads_as_in_torch(shape, where, value):
    module, x = case(shape, whole=True)
    tensor = {"weight": module[0].weight, "bias": module[0].bias}.get(where, x)
    tensor.data.view(-1)[0 if where == "first pixel" else -1] = value
    found, expected = passes(fused(module), module, x), passes(module, module, x)
    assert_same([each.isfinite() for each in found], [each.isfinite() for each in expected])
    if value != 3e38:
        assert_same(found, expected)


def test_a_gradient_that_is_not_finite_reaches_the_weights(runs):
    module, x = case(SHAPES[2])
    (fused(module)(x.requires_grad_()) * torch.nan).sum().backward()
    assert len(runs) == 2
    assert module[0].weight.grad.isnan().all() and x.grad.isnan().any()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "blocks"), [(Cnn, 4), (LeNet, 2), (Cnn2, 1)])
def test_a_models_gradient_is_torchs_under_the_same_dropout(model, blocks, runs):
    torch.manual_seed(0)
    module, x, y = model().build(DataShape((1, 28, 28), 5)), torch.rand(3, 1, 28, 28), [0, 4, 1]
    x[:, :, :9] = 0
    found = []
    for forward in (fused(module), module):
        torch.manual_seed(1)
        loss = cross_entropy(forward(x), torch.tensor(y))
        found.append([loss, *torch.autograd.grad(loss, list(module.parameters()))])
    assert len(runs) == 2 * blocks
    for ours, theirs in zip(*found, strict=True):
        assert (ours - theirs).norm() <= 1e-5 * theirs.norm()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_model_as_people_write_it_keeps_its_layout_its_hooks_and_its_layers(layout, runs):
    convolution = nn.Conv2d(1, 23, 3, padding="same", bias=False)
    features = nn.Sequential(convolution, nn.ReLU(inplace=True), nn.MaxPool2d((2, 2), 2))
    module = nn.Sequential(features, nn.Dropout(inplace=True)).to(memory_format=layout).eval()
    module.register_forward_hook(lambda own, _, y: y + own.training + len(own[0]))
    x, before = case(SHAPES[0])[1], dict(vars(module))
    torch.testing.assert_close(fused(module)(x), module(x), check_stride=True)
    assert len(runs) == 1 and vars(module) == before


def test_a_later_layer_may_work_in_place(runs):
    module, x = case(SHAPES[1], whole=True)
    module.append(nn.Hardtanh(inplace=True)).to(memory_format=torch.channels_last)
    assert_same(passes(fused(module), module, x), passes(module, module, x))
    assert len(runs) == 2


class Subclass(nn.Conv2d):
    pass


def hooked(layer):
    layer.register_forward_hook(lambda *call: -call[-1])
    return layer


@pytest.mark.parametrize(
    ("convolution", "pool"),
    [
        *(
            (nn.Conv2d(2, 2, **{"kernel_size": 3} | other), nn.MaxPool2d(2))
            for other in [
                {"stride": 2},
                {"dilation": 2},
                {"groups": 2},
                {"padding": (0, 1)},
                {"padding": 1, "padding_mode": "reflect"},
                {"kernel_size": (3, 5)},
                {"kernel_size": 2, "padding": "same"},
            ]
        ),
        *(
            (nn.Conv2d(2, 2, 3), nn.MaxPool2d(**{"kernel_size": 2} | other))
            for other in [
                {"kernel_size": (1, 2)},
                {"stride": 1},
                {"padding": 1},
                {"dilation": 2},
                {"ceil_mode": True},
                {"return_indices": True},
            ]
        ),
        (Subclass(2, 2, 3), nn.MaxPool2d(2)),
        (hooked(nn.Conv2d(2, 2, 3)), nn.MaxPool2d(2)),
        (nn.Conv2d(2, 2, 3), hooked(nn.MaxPool2d(2))),
    ],
)
def test_other_layers_are_left_to_torch(convolution, pool):
    module = nn.Sequential(convolution, pool)
    assert fused(module) is module


def test_other_numbers_and_processors_are_left_to_torch(monkeypatch, runs):
    module, x = case(SHAPES[0])
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(fused(module)(x), module(x))
    assert_same(fused(module)(x[0]), module(x[0]))
    assert fused(module)(x[:0]).shape == module(x[:0]).shape
    with pytest.raises(RuntimeError, match="channels"):
        fused(module)(x.repeat(1, 2, 1, 1))
    with pytest.raises(RuntimeError, match="too small"):
        fused(module)(x[:, :, :1])
    assert_same(fused(module.double())(x.double()), module(x.double()))
    assert not runs
    monkeypatch.setattr(fusing, "has_avx2", lambda: False)
    assert fused(module) is module


@pytest.mark.parametrize("algorithm", ["local_sgd", "dsgd"])
def test_a_cell_trains_and_scores_with_the_kernels_on_any_number_of_actors(
    algorithm, monkeypatch, runs
):
    data = {"name": "synthetic", "shape": [1, 16, 16], "samples": 40, "test_samples": 20}
    cell = {"model": "lenet", "data": data | {"normalize": True}, "algorithm": algorithm}
    cell |= {"rounds": 2, "clients": {"count": 3}}
    torchs = spy(monkeypatch, nn.Conv2d, "forward")
    ours = simulate(**cell)
    assert runs and not torchs
    assert simulate(**cell, workers=pretending(2)).sha == ours.sha
    monkeypatch.setattr(fusing, "has_avx2", lambda: False)
    assert simulate(**cell).model == pytest.approx(ours.model, abs=1e-6)
    assert torchs
