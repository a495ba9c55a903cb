"""Finds out before a run which layers stay with the clients, and what that rules out."""

import logging
from typing import NamedTuple

from flray.cell.first_network import first_network
from flray.config.schema import Config
from flray.data.dataset import Dataset, Unsuited
from flray.models.layer_order import layers_in_order
from flray.models.network import CPU
from flray.wording import first_few

log = logging.getLogger(__name__)

MOST_NAMED = 6


class KeptLayers(NamedTuple):
    """What one algorithm keeps of one model."""

    names: tuple[str, ...] = ()
    has_output_layer: bool = False
    unsuited: Unsuited | None = None

    def incompatibility(self, config: Config) -> Unsuited | None:
        title = config.algorithm.title
        if self.names and config.evaluation.inversion:
            return Unsuited(
                f"inversion needs the client's whole model, and {title} keeps some layers from the "
                "server. It would recover little, which would show no privacy. Leave "
                "evaluation.inversion out.",
                "evaluation.inversion",
            )
        if self.has_output_layer and config.defense.reads_output_layer:
            return Unsuited(
                f"{config.defense.title} inspects the output layer, which {title} never sends. "
                "Choose another defence.",
                "defense",
            )
        return self.unsuited


def kept_layers(config: Config, dataset: Dataset) -> KeptLayers:
    """Finds the layers that stay with the clients, and logs their names."""
    if not config.algorithm.keeps_layers:
        return KeptLayers()
    try:
        network = first_network(config.model_copy(update={"init": None}), dataset)
    except Unsuited as error:
        return KeptLayers(unsuited=error)
    pair, names = f"{config.algorithm.title} on {config.model.title}", network.kept
    if not names:
        log.warning("%s: no layer stays with the clients, so they share one model.", pair)
        return KeptLayers()
    log.info("%s: each client keeps its own %s.", pair, first_few(names, MOST_NAMED))
    *_, last = layers_in_order(
        network.whole, config.task, dataset.train(CPU).take(slice(2))
    ).values()
    staying = set(network.whole.trainable) - set(network.trainable)
    return KeptLayers(names, not staying.isdisjoint(last.parameters(recurse=False)))
