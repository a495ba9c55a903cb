"""A trigger is fitted to the images, whatever their ground."""

import numpy as np
import pytest
import torch
from torch import nn

from flray import registry
from flray.attacks.backdoor import PixelBackdoor
from flray.attacks.trigger import best_place
from flray.config.job import load_job
from flray.data.dataset import DataShape
from flray.data.pixels import Pixels
from flray.errors import InputError
from flray.grid.cells import prepare
from flray.models.network import Network
from tests.attacks.helpers import attack, client_context
from tests.local import SMALL, simulate

TRIGGERS = [
    n for n, kind in registry.built_ins("attack").items() if issubclass(kind, PixelBackdoor)
]
Y = np.arange(360) % 3


def strokes():
    """16 x 16 ink from 0 to 1: a bar across, a bar down, or a block. The border stays empty."""
    rng, ink = np.random.default_rng(0), np.zeros((len(Y), 1, 16, 16), np.float32)
    for image, kind in zip(ink[:, 0], Y, strict=True):
        at = rng.integers(3, 9)
        where = [np.s_[at : at + 2, 2:11], np.s_[2:11, at : at + 2], np.s_[4:9, at - 1 : at + 3]]
        image[where[kind]] = rng.uniform(0.7, 1, image[where[kind]].shape)
    return ink


def as_bytes(x):
    return (255 * x).round().astype(np.uint8)


INK = strokes()
GROUNDS = {
    "black": as_bytes(INK),
    "white": as_bytes(1 - INK),
    "grey": as_bytes(0.5 + 0.2 * INK),
    "colour": as_bytes(np.concatenate([1 - INK, 0 * INK + 1, INK], axis=1)),
    "standardised": (INK - INK.mean()) / INK.std(),
    "faint": INK / 100,
    "ink in a corner": as_bytes(np.pad(INK, ((0, 0), (0, 0), (16, 0), (16, 0)))),
    "small": as_bytes(INK[:, :, 2:10, 2:10]),
}


def shape_of(images):
    return DataShape(images.shape[1:], 3, pixels=Pixels.of(images))


def cell(folder, ground):
    np.savez(folder / "data.npz", x=GROUNDS[ground], y=Y)
    data = {"name": "npz", "path": folder / "data.npz", "normalize": True, "layout": "nchw"}
    return {"data": data, "clients": {"count": 4, "attackers": 1}, "training": {"lr": 0.05}}


@pytest.mark.parametrize("ground", GROUNDS)
@pytest.mark.parametrize("name", TRIGGERS)
def test_the_default_changes_every_image_where_the_images_vary(name, ground):
    chosen, images = attack(name, poison=1), GROUNDS[ground]
    chosen.check(shape_of(images))
    x = torch.from_numpy(images) / (255 if images.dtype == np.uint8 else 1)
    y, span, varies = torch.zeros(len(x), dtype=torch.int64), x.max() - x.min(), x.std(dim=0) > 1e-6
    shown = chosen.goal(x, y).x
    network = Network(nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), 3)))
    for rank in range(4):
        taught, _ = chosen.poison_data(x, y, client_context(network, rank=rank))
        assert (taught != x).any() and torch.equal(taught[taught != x], shown[taught != x])
    assert x.min() <= shown.min() and shown.max() <= x.max()
    assert ((shown - x).abs().flatten(1).amax(dim=1) > 0.2 * span).all()
    assert ((shown != x).any(dim=0) & varies).sum() >= 8


@pytest.mark.parametrize(
    ("name", "ground"),
    [*((name, "white") for name in TRIGGERS), *(("badnets", ground) for ground in GROUNDS)],
)
def test_the_default_is_learnt_and_keeps_the_accuracy(name, ground, tmp_path):
    run = simulate(**cell(tmp_path, ground), attack=name, rounds=12, evaluation={"every": 12})
    assert run.last("success_rate") > 0.9
    assert run.last("accuracy") > 0.9


def test_a_trigger_that_changes_nothing_is_refused(tmp_path):
    white = {"attack": {"name": "badnets", "pattern": "white", "place": "corner"}}
    prepare(load_job(SMALL | cell(tmp_path, "black") | white))
    with pytest.raises(InputError, match="attack.pattern.*almost nothing"):
        prepare(load_job(SMALL | cell(tmp_path, "white") | white))


@pytest.mark.parametrize("name", ["badnets", "a3fl"])
def test_an_image_that_already_holds_the_trigger_is_not_counted(name):
    x = torch.tensor([1.0, 0, 1]).view(3, 1, 1, 1).expand(3, 1, 8, 8)
    assert len(attack(name, pattern="white").goal(x, torch.tensor([0, 1, 1])).y) == 1


@pytest.mark.parametrize("value", [0, 128, 255])
def test_images_of_one_colour_get_a_trigger_too(value):
    chosen, images = attack("badnets"), np.full((4, 1, 8, 8), value, np.uint8)
    chosen.check(shape_of(images))
    assert len(chosen.goal(torch.from_numpy(images), torch.zeros(4, dtype=torch.int64)).y) == 4


def test_the_place_is_the_one_that_trying_each_finds():
    rng = np.random.default_rng(0)
    mean, spread = rng.uniform(0, 0.5, (2, 9, 7)), rng.uniform(0, 0.05, (2, 9, 7))
    pixels = Pixels(mean, spread, np.zeros((2, 1, 1)), np.ones((2, 1, 1)))
    worth = ((1 - mean) ** 2 * spread).sum(axis=0)
    sums = {
        (r, c): worth[r : r + 2, c : c + 3].sum() + worth[r + 3, c + 1]
        for r in range(6)
        for c in range(5)
    }
    parts = [np.s_[5:7, 2:5], np.s_[8:9, 3:4]]
    assert best_place(parts, "contrast", pixels) == max(sums, key=sums.get)
