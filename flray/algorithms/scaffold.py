import torch
from torch import Tensor

from flray.algorithms.base import ClientAlgorithm
from flray.algorithms.context import ServerContext, TrainingContext
from flray.component import Need, Sizes


class Scaffold(ClientAlgorithm):
    """Each step uses gradient - c_i + c, where the controls c_i and c estimate the clients' drift.

    After K steps at rate lr, c_i changes by -c - u_i / (K lr): the paper's option II. No client
    sends that change. The server derives its mean from the defence's result, and moves c by it
    times the round's share of all samples. Under FedAvg, c is then exactly the mean of all c_i by
    sample count. It keeps one vector for every client that has taken part.
    """

    name = "scaffold"
    source = "Karimireddy et al. 2020"
    requires = {"optimizer": "sgd", "momentum": 0.0}
    keeps_control_variates = True

    def memory_needed(self, sizes: Sizes) -> Need:
        return Need(kept=sizes.vector)

    def train(self, context: TrainingContext) -> Tensor:
        zero = torch.zeros_like(context.model)
        drift = context.state.get("control", zero) - self.state.get("control", zero)
        update = context.fit(lambda gradient: gradient.sub_(drift))
        context.state["control"] = drift - update / (context.steps * context.lr)
        return update

    def finish_round(self, update: Tensor, context: ServerContext) -> Tensor:
        control = self.state.get("control", torch.zeros_like(update))
        mean_change = -control - context.per_step() / context.client_lr
        self.state["control"] = control + context.sample_share * mean_change
        context.log("control_norm", self.state["control"].norm())
        return update
