"""The built-in codes, on vectors that the tests choose."""

from math import ceil
from pathlib import Path

import numpy as np
import pytest
import torch

import flray
from flray import registry
from flray.cell.vector import VectorLayout
from flray.clients.coding import Coder

CODES = [
    *({"name": "topk", "share": share} for share in (0.001, 0.01, 0.3, 0.99)),
    *({"name": "quantize", "bits": bits} for bits in (2, 3, 8, 11, 16)),
    {"name": "sign"},
]


def coder_of(spec, size):
    layout = VectorLayout(size, {"all": slice(0, size)}, {}, {}, {})
    return Coder(registry.build("compression", spec, Path()), layout, seed=0)


def coded(spec, values):
    values = torch.as_tensor(values, dtype=torch.float32)
    update, metrics = coder_of(spec, len(values)).decoded(values, round=1, client=0)
    return update, metrics["bytes_up"]


def normal(size, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(size, np.float32))


@pytest.mark.parametrize(
    ("spec", "values", "decoded"),
    [
        ({"name": "topk", "share": 0.4}, [1, -5, 2, 4, -3], [0, -5, 0, 4, 0]),
        ({"name": "topk", "share": 0.5}, [1, -1, 3, 1, 1], [1, -1, 3, 0, 0]),
        ("sign", [1, -5, 0, 2], [2, -2, 2, 2]),
        ({"name": "quantize", "bits": 2}, [4, -3, 1, -1.9], [4, -4, 0, 0]),
        ({"name": "quantize", "bits": 3}, [-6, 4.9, 1.1, 0.9, 0], [-6, 4, 2, 0, 0]),
    ],
)
def test_cases_worked_by_hand(spec, values, decoded):
    assert coded(spec, values)[0].tolist() == decoded


@pytest.mark.parametrize(
    ("spec", "size", "expected"),
    [
        ({"name": "topk", "share": 0.07}, 100, 7 * (4 + 1)),
        ({"name": "topk", "share": 0.01}, 1000, 10 * (4 + 2)),
        ({"name": "topk", "share": 0.01}, 100_000, 1000 * (4 + 4)),
        ({"name": "topk", "share": 0.13}, 100, 13 * 4 + 13),  # as many bytes as the mask has
        ({"name": "topk", "share": 0.5}, 1000, 500 * 4 + 125),
        ({"name": "topk", "share": 0.99}, 1000, 4000),
        ("sign", 1001, 126 + 4),
        ("quantize", 1001, 1001 + 4),
        ({"name": "quantize", "bits": 3}, 1001, 376 + 4),
        ({"name": "quantize", "bits": 16}, 1001, 2002 + 4),
    ],
)
def test_the_bytes_include_places_and_scales(spec, size, expected):
    assert coded(spec, normal(size))[1] == expected


@pytest.mark.parametrize("size", [1, 7, 100, 256, 257, 70_000])
@pytest.mark.parametrize("share", [0.01, 0.125, 0.5, 0.99])
def test_topk_agrees_with_torch(size, share):
    values = normal(size)
    places = values.abs().topk(ceil(round(share * size, 6))).indices
    expected = torch.zeros(size).index_copy(0, places, values[places])
    assert torch.equal(coded({"name": "topk", "share": share}, values)[0], expected)


@pytest.mark.parametrize("bits", range(2, 17))
def test_quantize_agrees_with_torch(bits):
    values, top = normal(999), 2 ** (bits - 1) - 1
    step = float(values.abs().max()) / top
    expected = torch.fake_quantize_per_tensor_affine(values, step, 0, -top, top)
    found, _ = coded({"name": "quantize", "bits": bits}, values)
    assert ((found - expected).abs() > step / 10).sum() <= 5  # a near tie may go either way
    assert (found - values).abs().max() <= 0.51 * step


@pytest.mark.parametrize("spec", CODES, ids=str)
@pytest.mark.parametrize("scale", [0, 1e-43, 1e-20, 1, 1e37])
def test_an_attacker_can_send_any_message_by_crafting_it(spec, scale):
    message, _ = coded(spec, normal(1001) * scale)
    assert message.isfinite().all() and torch.equal(coded(spec, message)[0], message)


@pytest.mark.parametrize("spec", CODES, ids=str)
def test_what_is_sent_and_the_error_add_up_to_the_updates(spec):
    coder, error, sent = coder_of(spec, 500), {}, torch.zeros(500)
    for round in range(1, 9):
        error, _ = coder.send(update := normal(500, round), error, round, 0)
        sent += update
    wanted = sum(normal(500, round) for round in range(1, 9))
    torch.testing.assert_close(sent + error["lost"], wanted)


@pytest.mark.parametrize("spec", ["topk", "sign", "quantize"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_update_that_is_not_finite_stays_so_and_leaves_the_error(spec, value):
    coder, update = coder_of(spec, 500), normal(500)
    before, usual = coder.send(normal(500), {}, 1, 0)
    update[17] = value
    error, metrics = coder.send(update, before, 2, 0)
    assert error is before and metrics == usual and not update.isfinite().all()


def test_one_bit_is_sign():
    with pytest.raises(flray.InputError, match="use `compression: sign`"):
        coder_of({"name": "quantize", "bits": 1}, 1)


def test_a_subclass_of_topk_is_called_at_a_share_of_one():
    topk = registry.built_ins("compression")["topk"]

    class Own(topk):
        pass

    assert topk(share=1).is_lossless and not (Own(share=1).is_lossless or Own.is_projection)
