"""The median behind buckets, round by round in flray and in the mimic paper's code.

Both start from one model, and meet the same batches, dropout and buckets. flray computes with
torch's own layers here, as they do, so that the weights can agree to the bit.
"""

import argparse
import logging
import os
import warnings
from types import SimpleNamespace as Bag
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.authors.sources import FOLDER_VARIABLE, definitions
from benchmarks.replication.lockstep import Authors, compare
from flray.attacks.tools import normal_like
from flray.cell.setup import Setup
from flray.convolutions import fusing
from flray.randomness import stream

RATE = 0.01  # theirs


class Worker:
    """By this class their code tells attackers from honest workers."""


class Theirs(Authors):
    def __init__(self, setup: Setup, first: Tensor) -> None:
        super().__init__(setup, first)
        names = {"nn": nn, "nn.Module": nn.Module, "datasets": Bag(MNIST=None)}
        self.net = definitions("bucketing/codes/tasks/mnist.py", **names).Net()
        vector_to_parameters(first.clone(), self.net.parameters())
        # Their first direction is flray's, turned round as gradients are to updates.
        direction = -normal_like(first, stream(self.seed, "craft", 1))
        draws = Bag(Generator=torch.Generator, randn=lambda *_, **__: direction)
        names = {"ByzantineWorker": Worker, "logging": logging, "torch": draws}
        self.attacker = definitions(
            "bucketing/codes/attacks/mimic.py", **names
        ).MimicVariantAttacker(1)

    def play(self, round: int) -> Tensor:
        sent = {client: self._gradient(round, client) for client in self.honest}
        honest = [Bag(get_gradient=each.clone) for each in sent.values()]
        self.attacker.simulator = Bag(workers=[*honest, self.attacker])
        self.attacker.omniscient_callback()
        shuffling = Bag(ceil=np.ceil, random=stream(self.seed, "defense", round))
        median = definitions("bucketing/codes/aggregator/coordinatewise_median.py").CM()
        code = definitions("bucketing/utils.py", np=shuffling, print=str)
        rule = code.bucketing_wrapper(Bag(n=len(self.clients)), median, 2)
        step = rule([sent.get(client, self.attacker.get_gradient()) for client in self.clients])
        weights = parameters_to_vector(self.net.parameters()).detach() - RATE * step
        vector_to_parameters(weights, self.net.parameters())
        return weights

    def _gradient(self, round: int, client: int) -> Tensor:
        x, y = self.batch(round, client)
        loss = nll_loss(self.net(x), y)
        return parameters_to_vector(torch.autograd.grad(loss, list(self.net.parameters())))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.replication.mimic_steps", None, __doc__)
    parser.add_argument("folder", help="of the clones that benchmarks.authors asks for")
    parser.add_argument("overrides", nargs="*", help="key=value")
    options = parser.parse_args()
    os.environ[FOLDER_VARIABLE] = options.folder
    warnings.filterwarnings("ignore", "dropout2d")
    cell = ["rounds=10", "seed=0", "defense={name: median, steps: [bucketing]}"]
    with patch.object(fusing, "has_avx2", return_value=False):
        theirs = compare("mimic.yaml", cell + options.overrides, Theirs)
    print("Their attackers copy the honest client of rank", theirs.attacker.target_rank)


if __name__ == "__main__":
    main()
