"""Calls the user's compression or selection before a run, so that a fault costs no training."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import torch

from flray.cell.setup import Setup, first_state
from flray.cell.vector import VectorLayout
from flray.clients.coding import Coder
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.errors import CellError, InputError
from flray.randomness import stream
from flray.server.roster import Roster
from flray.state.base import NO_MODEL

USUAL_VALUE = 1e-3  # in an update


def try_compression(config: Config, dataset: Dataset) -> None:
    layout, rng = VectorLayout.of(Setup.of(config, dataset).network()), stream(0, "compression")
    update = torch.from_numpy(USUAL_VALUE * rng.standard_normal(layout.parameters)).float()
    with _as_bad_input():
        Coder(deepcopy(config.compression), layout, seed=0).decoded(update, 1, 0)


def try_selection(config: Config, dataset: Dataset) -> None:
    setup = Setup.of(config, dataset)
    config = deepcopy(setup.config)
    state = replace(first_state(config, NO_MODEL), round=1)
    with _as_bad_input():
        Roster(config, setup.counted).ask(state, stream(0, "sampling"))


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise InputError(str(error)) from None
