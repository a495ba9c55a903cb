from pathlib import Path

import numpy as np
import torch

from flray.algorithms.personal import KEPT
from flray.data.dataset import as_tensor
from flray.models.network import CPU

OWN = Path(__file__).with_name("plugins.py")
BACKWARDS = f"{OWN}:Backwards"
SKEWED = {"partition": {"name": "label_quantity", "labels": 2}}
WAYS = {
    "ditto": {"algorithm": "ditto"},
    "fedper": {"algorithm": "fedper"},
    "fedbn": {"algorithm": "fedbn", "model": BACKWARDS},
}


def keeping(*names):
    return {"name": f"{OWN}:Keeps", "names": list(names)}


def outputs_for(run, client, x):
    """Of this client's own model, by torch alone."""
    state, network = run.simulation.state, run.simulation.setup.network()
    memory = state.clients.get(client, {})
    network.load_as(memory.get("model", as_tensor(state.model)), memory.get(KEPT))
    network.module.eval()
    with torch.no_grad():
        return network.module(x)


def rows_of(run, rows, held_out=False):
    data = run.simulation.setup.dataset
    return (data.train if held_out else data.test)(CPU).take(torch.tensor(np.asarray(rows)))
