"""Finds the cell that `init` names, and reads the weights that a cell starts from.

A cell's place is its index in the grid's list of cells.
"""

import tempfile
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from flray.cell import named_weights
from flray.config.cases import CASE
from flray.config.reader import dotted
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.errors import InputError, suggestion
from flray.grid.stored_split import check_same_split, split_params
from flray.labels import value_label
from flray.models.network import Network, build_network
from flray.randomness import stream
from flray.validation import canonical

KEY = "init.cell"
AxisValues = Mapping[str, Any]


def sources_of(
    cells: Sequence[AxisValues], named: Mapping[int, str | dict[str, Any]]
) -> dict[int, int]:
    """For each cell that names one, its source. That may be the cell itself.

    Sources come before the cells that start from them.
    """
    labels = [{axis: value_label(value) for axis, value in cell.items()} for cell in cells]
    choices: dict[str, tuple[list[str], dict[tuple[str, ...], int]]] = {}
    found = {}
    for place, given in named.items():
        if repr(given) not in choices:
            matches = _matches(cells, given)
            axes = [a for a in labels[0] if len({labels[each][a] for each in matches}) > 1]
            choices[repr(given)] = (
                axes,
                {tuple(map(labels[m].__getitem__, axes)): m for m in matches},
            )
        axes, by_labels = choices[repr(given)]
        if (source := by_labels.get(tuple(labels[place][axis] for axis in axes))) is None:
            own = " ".join(f"{axis}={labels[place][axis]}" for axis in axes)
            raise InputError(
                f"fits several cells, and none of them has {own}. Name a value of each of these "
                "axes, or do not exclude that cell.",
                KEY,
            )
        found[place] = source
    before = {place: {source} - {place} for place, source in found.items()}
    try:
        order = list(TopologicalSorter(before).static_order())
    except CycleError:
        raise InputError("cells start from each other in a circle.", KEY) from None
    return {place: found[place] for place in order if place in found}


def check_start(source: Config, source_data: Dataset, own: Config, own_data: Dataset) -> None:
    """Refuses now what the source's final model would be refused for, by trying its first."""
    if not source.tracking.save_model:
        raise InputError("needs the other cell's model. Remove `tracking.save_model: false`.", KEY)
    try:
        check_same_split(own.data, own_data, split_params(source.data, source_data))
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.safetensors")
            path.write_bytes(named_weights.as_file(*_network(source, source_data)))
            stored_weights(own, own_data, path)
    except InputError as error:
        raise InputError(error.problem, KEY) from None


def stored_weights(config: Config, dataset: Dataset, path: Path) -> bytes:
    """The flat vector of this cell's model, from a file of its tensors by name."""
    network, meaning = _network(config, dataset)
    named_weights.load(network, path, meaning)
    return network.vector.numpy().tobytes()


def _network(config: Config, dataset: Dataset) -> tuple[Network, dict[str, str]]:
    network = build_network(config.model, config.task, dataset, stream(config.seed, "weights"))
    return network, named_weights.meaning_of(config.model, dataset)


def _matches(cells: Sequence[AxisValues], given: str | dict[str, Any]) -> list[int]:
    places = list(range(len(cells)))
    for key, wanted in ({CASE: given} if isinstance(given, str) else given).items():
        if (axis := dotted(key)) not in cells[0]:
            advice = suggestion(axis, cells[0]) if cells[0] else "The job has no `grid`."
            raise InputError(f"the grid has no axis '{axis}'. {advice}", KEY)
        shown = {place: cells[place][axis] for place in places}
        exact = [place for place in places if value_label(shown[place]) == value_label(wanted)]
        if not (places := exact or [p for p in places if _is_spelt(shown[p], wanted)]):
            advice = suggestion(value_label(wanted), {*map(value_label, shown.values())})
            raise InputError(f"no cell has {axis}={value_label(wanted)}. {advice}", KEY)
    return places


def _is_spelt(shown: Any, wanted: Any) -> bool:
    """A component goes by its name or class, or by some of its parameters."""
    if isinstance(wanted, dict):
        own = shown if isinstance(shown, dict) else {"name": shown}
        return all(_is_spelt(own.get(canonical(key)), item) for key, item in wanted.items())
    if isinstance(shown, dict):
        return "name" in shown and _is_spelt(shown["name"], wanted)
    first, second = (canonical(value_label(each)).rpartition(":")[2] for each in (shown, wanted))
    return shown == wanted or first == second
