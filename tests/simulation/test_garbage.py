"""flray collects garbage rarely, so a tensor that is caught in a cycle stays for many rounds."""

import gc

import pytest
import torch

from tests.local import simulate

CELLS = {
    "adaptive": {"attack": "adaptive", "defense": "median"},
    "auto": {"attack": "auto", "defense": "centered_clipping"},
    "gossip": {"attack": "alie", "protocol": {"name": "gossip", "graph": "complete"}},
    "central": {"privacy": {"name": "central", "noise": 1, "seed": 0, "accountant": "rdp"}},
}


@pytest.fixture
def garbage():
    """Gets all that only a collection would free, from here on."""
    gc.freeze()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield gc.garbage
    gc.set_debug(0)
    gc.garbage.clear()
    gc.unfreeze()


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_leaves_no_tensor_in_a_cycle(name, request):
    cell = CELLS[name] | {"rounds": 2}
    simulate(**cell)  # imports and compilers leave garbage once
    garbage = request.getfixturevalue("garbage")
    simulate(**cell)
    gc.collect()
    assert sum(type(each) is torch.Tensor for each in garbage) == 0
