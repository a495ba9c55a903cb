"""Puts into a network what an algorithm says of personal models: which layers stay, and which
model a client uses."""

from collections.abc import Iterable, Mapping

from torch import Tensor

from flray.algorithms.base import ClientAlgorithm
from flray.component import Memory, checked_vector
from flray.data.dataset import Dataset
from flray.errors import InputError, suggestion
from flray.models.kept import SharedPart
from flray.models.layer_order import layers_in_order, tensors_of
from flray.models.network import CPU, Network
from flray.plugins.memory import reading_only
from flray.state.memory import copy_for
from flray.tasks.base import Task

KEPT = "flray.kept"
"""In a client's memory: the values of the layers that stay. The algorithm is not shown this key."""


def with_kept_layers(
    network: Network, algorithm: ClientAlgorithm, task: Task, dataset: Dataset
) -> Network:
    """The part of the network that is sent under this algorithm. It takes `network` over."""
    if not algorithm.keeps_layers:
        return network
    layers = layers_in_order(network, task, dataset.train(CPU).take(slice(2)))
    own, names = network.own, algorithm.kept_layers(dict(layers))
    named = {
        name: tensors_of(module, recurse=name not in layers)
        for name, module in own.named_modules(remove_duplicate=False)
    }
    for each in (own.named_parameters, own.named_buffers):
        named |= {name: [tensor] for name, tensor in each(remove_duplicate=False)}
    chosen = set[Tensor]()
    for name in [names] if isinstance(names, str) else names:
        if name not in named:
            raise InputError(
                f"{algorithm.title}.kept_layers names {name!r}, which is no module, parameter or "
                f"buffer of the model. {suggestion(str(name), list(layers))}"
            )
        chosen.update(named[name])
    kept = chosen & {*network.trainable, *network.buffers}
    return SharedPart(network, kept) if kept else network


def without_kept(memory: Memory) -> Memory:
    return {key: value for key, value in memory.items() if key != KEPT}


def kept_by(clients: Iterable[int], memories: Mapping[int, Memory]) -> dict[int, Memory]:
    """Of these clients' memories only the layers that stay, for those that have any."""
    return {c: {KEPT: memories[c][KEPT]} for c in clients if KEPT in memories.get(c, {})}


def load_own_model(
    network: Network, algorithm: ClientAlgorithm, model: Tensor, shared: Memory, memory: Memory
) -> None:
    """Loads the model that the client with this memory uses, when `model` is the global one."""
    if algorithm.has_own_model:
        device, is_plugin = network.device, algorithm.writes_in_place
        shared, own = (copy_for(algorithm, m, device) for m in (shared, without_kept(memory)))
        with reading_only(algorithm, shared, is_plugin):
            found = algorithm.own_model(model.to(device, copy=is_plugin), own)
        model = checked_vector(found, network.vector, f"{algorithm.title}.own_model")
    network.load_as(model, memory.get(KEPT))
