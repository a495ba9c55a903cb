import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flray.errors import CellError
from flray.state import checkpoint

STATE = {
    "credit": {3: -2, "3": 0.5, (1, 2): None},
    "history": [torch.arange(6.0).reshape(2, 3).T, np.arange(3), np.float32(0.1), torch.tensor(2)],
    "seen": {1, 2},
    "pair": (True, "text", float("inf"), np.zeros((0, 2))),
}


def test_state_comes_back_with_its_types():
    assert repr(checkpoint.loads(checkpoint.dumps(STATE))) == repr(STATE)


@given(st.data())
def test_any_damage_is_noticed(data):
    content = bytearray(checkpoint.dumps(STATE))
    place = data.draw(st.integers(0, len(content) - 1))
    content[place:] = (
        b"" if data.draw(st.booleans()) else [content[place] ^ 1, *content[place + 1 :]]
    )
    with pytest.raises(checkpoint.DamagedCheckpoint):
        checkpoint.loads(bytes(content))


def test_state_that_cannot_be_kept_is_an_error_and_never_pickled():
    with pytest.raises(CellError, match="cannot keep the Linear"):
        checkpoint.dumps({"layer": torch.nn.Linear(1, 1)})


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        content = checkpoint.dumps({})
    with pytest.raises(CellError, match="Upgrade flray"):
        checkpoint.loads(content)
