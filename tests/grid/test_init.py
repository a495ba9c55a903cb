import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import flray
from flray.cell import named_weights
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.errors import InputError
from flray.grid.cells import prepare
from tests.local import PLUGINS, SMALL, setup_of, simulation_of


class HalfFrozen(flray.Model):
    def build(self, data):
        frozen = nn.Linear(64, 8).requires_grad_(False)
        return nn.Sequential(nn.Flatten(), frozen, nn.Linear(8, data.classes))


def cell_of(path, **values):
    return prepare(load_job(SMALL | {"init": {"path": path}} | values)).cells[0]


def first_model(cell):
    setup = Setup.of(cell.config, cell.dataset)
    return simulation_of(setup).state.model


def saved(path, tensors):
    safetensors.torch.save_file({name: t.contiguous().clone() for name, t in tensors.items()}, path)
    return path


@pytest.mark.parametrize("model", ["cnn", f"{PLUGINS}:Normed"], ids=["channels-last", "buffers"])
def test_a_cell_starts_from_a_plain_state_dict(tmp_path, model):
    network = setup_of(model=model, seed=5).network()
    network.vector.add_(1)
    state = {f"module.{name}": tensor for name, tensor in network.own.state_dict().items()}
    cell = cell_of(saved(tmp_path / "m.safetensors", state), model=model)
    assert np.array_equal(first_model(cell), network.vector.numpy())


def test_the_weights_count_in_the_identity_and_their_place_does_not(tmp_path):
    one, other = (setup_of(seed=seed).network().own.state_dict() for seed in (1, 2))
    files = [
        saved(tmp_path / name, state) for name, state in zip("abc", (one, one, other), strict=True)
    ]
    ids = [cell_of(path).id for path in files]
    assert ids[0] == ids[1] != ids[2]
    assert prepare(load_job(SMALL | {"init": "none"})).cells[0].id not in ids


def test_what_does_not_fit_is_refused(tmp_path):
    state = setup_of().network().own.state_dict()
    first, *rest = state
    torch.save(state, tmp_path / "pickle.pt")
    files = {
        "does not exist": tmp_path / "nothing",
        "reads no pickle": tmp_path / "pickle.pt",
        f"lacks {first}": saved(tmp_path / "a", {name: state[name] for name in rest}),
        "it has extra": saved(tmp_path / "b", state | {"extra": torch.ones(1)}),
        r"has shape \(1,\)": saved(tmp_path / "c", state | {first: torch.ones(1)}),
        "not finite": saved(tmp_path / "d", state | {first: state[first] / 0}),
    }
    for message, path in files.items():
        with pytest.raises(InputError, match=f"init: .*{message}"):
            cell_of(path)


def test_other_frozen_weights_are_refused(tmp_path):
    network = setup_of(model=HalfFrozen, seed=1).network()
    (tmp_path / "flray's").write_bytes(named_weights.as_file(network, {}))
    for path in (tmp_path / "flray's", saved(tmp_path / "whole", network.own.state_dict())):
        assert np.array_equal(first_model(cell_of(path, model=HalfFrozen, seed=1)), network.vector)
        with pytest.raises(InputError, match="other frozen weights"):
            cell_of(path, model=HalfFrozen, seed=2)


def test_weights_that_were_trained_on_other_inputs_are_warned_of(tmp_path, caplog):
    setup = setup_of(data="digits")
    meaning = named_weights.meaning_of(setup.config.model, setup.dataset)
    (path := tmp_path / "model").write_bytes(named_weights.as_file(setup.network(), meaning))
    cell_of(path, data="digits")
    assert "init:" not in caplog.text
    cell_of(path, data={"name": "digits", "normalize": True})
    assert "differs from this one in its scaling of the inputs," in caplog.text
