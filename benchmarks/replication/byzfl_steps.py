"""Three attackers at similarity 0, round by round in flray and in ByzFL's clients and server."""

import argparse

from byzfl import ByzantineClient, Client, Server
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.grids import ATTACKS
from benchmarks.replication.lockstep import Authors, compare
from flray.cell.setup import Setup

# Their default benchmark's.
LEARNER = {
    "model_name": "cnn_mnist",
    "device": "cpu",
    "optimizer_name": "SGD",
    "learning_rate": 0.1,
    "weight_decay": 1e-4,
    "milestones": [],
    "learning_rate_decay": 1.0,
}
CLIENT = {"loss_name": "NLLLoss", "LabelFlipping": False, "nb_labels": 10, "momentum": 0.9}
CLIENT |= {"training_dataloader": DataLoader([]), "store_per_client_metrics": False}
CELL = [
    "rounds=10",
    "seed=0",
    "partition={name: similarity, share: 0}",
    "clients={count: 13, attackers: 3, attacker_data: borrowed, weights: equal}",
]


class Theirs(Authors):
    attack: str

    def __init__(self, setup: Setup, first: Tensor) -> None:
        super().__init__(setup, first)
        f = len(self.clients) - len(self.honest)
        steps = {"Clipping": {"c": 2.0}, "NNM": {"f": f}}
        defense = {
            "aggregator_info": {"name": "TrMean", "parameters": {"f": f}},
            "pre_agg_list": [{"name": name, "parameters": each} for name, each in steps.items()],
        }
        self.server = Server(LEARNER | defense | {"test_loader": DataLoader([])})
        self.server.set_parameters(first)
        self.workers = {client: Client(LEARNER | CLIENT) for client in self.honest}
        knowledge = defense | {"f": f}
        self.attackers = ByzantineClient({"name": self.attack, "f": f, "parameters": knowledge})

    def play(self, round: int) -> Tensor:
        sent = []
        for client, worker in self.workers.items():
            worker.set_model_state(self.server.get_dict_parameters())
            worker.train_iterator = iter([self.batch(round, client)])
            worker.compute_gradients()
            sent.append(worker.get_flat_gradients_with_momentum())
        self.server.update_model_with_gradients(sent + self.attackers.apply_attack(sent))
        return self.server.get_flat_parameters()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.replication.byzfl_steps", None, __doc__)
    parser.add_argument("attack", choices=ATTACKS)
    parser.add_argument("overrides", nargs="*", help="key=value")
    options = parser.parse_args()
    ours, Theirs.attack = ATTACKS[options.attack]
    compare("byzfl.yaml", [*CELL, f"attack={ours}", *options.overrides], Theirs)


if __name__ == "__main__":
    main()
