"""Loads a job's data and checks every cell against it, before any work starts."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from flray.attacker_share import with_share
from flray.cell.setup import split_of
from flray.component import Component
from flray.config.expansion import Variant
from flray.config.init import Init
from flray.config.job import Job
from flray.config.schema import Config
from flray.config.tuning import TunedValues
from flray.data.base import DataSource
from flray.data.dataset import Dataset, Reading
from flray.data.inputs import NotPixels
from flray.data.targets import LabelKind
from flray.errors import InputError
from flray.evaluation.trial import try_scores
from flray.grid import applicable
from flray.grid.communication import try_compression, try_selection
from flray.grid.defaults import check_task, with_rate, with_task
from flray.grid.demand import Demand
from flray.grid.fitting import ModelProfile, fit
from flray.grid.footprint import Footprint, demand_of, measure_client_state
from flray.grid.from_data import unsuited, with_clients, with_suited_probes, with_targets
from flray.grid.identity import cell_id, family_id, lineage_id, setting_id, short_hash
from flray.grid.kept_layers import KeptLayers, kept_layers
from flray.grid.starting import KEY, check_start, sources_of, stored_weights
from flray.grid.stored_split import check_same_split
from flray.grid.user_code import user_code
from flray.grid.warnings import warnings_for
from flray.labels import value_label

log = logging.getLogger(__name__)

Found = TypeVar("Found")
Fetch = Callable[[str], Path]
"""Maps a run's id to a file of its final weights, with its params beside it as JSON."""


@dataclass(frozen=True, eq=False)
class Cell:
    id: str
    setting: str
    """A hash of the config alone, whatever the files that it names hold."""
    label: str
    coordinates: dict[str, object]
    attack: str
    defense: str
    """The names of the attack and the defence in tables and charts."""
    config: Config
    dataset: Dataset
    incompatibility: str | None
    """Why the cell is not applicable, if it is not."""
    tuned: TunedValues = field(default_factory=dict)

    @cached_property
    def lineage(self) -> str:
        return lineage_id(self.config, self.dataset, self.tuned)

    @cached_property
    def family(self) -> str:
        return family_id(self.config, self.dataset, self.tuned)


@dataclass(frozen=True)
class Grid:
    job: Job
    cells: list[Cell]
    demand: Demand
    sources: dict[int, int] = field(default_factory=dict)
    """For each cell that starts from another's final model, that other. Both are indices."""
    settled: frozenset[str] = frozenset()
    """The ids of the cells that others have started from, which must not run anew."""

    @property
    def id(self) -> str:
        return short_hash([cell.id for cell in self.cells])

    def labels_on(self, axis: str) -> list[str]:
        return list(dict.fromkeys(value_label(cell.coordinates[axis]) for cell in self.cells))


def check_without_data(job: Job) -> None:
    """Makes the checks that are possible on a machine that lacks the job's data."""
    _check_configs(job, [each.config for each in job.variants if not each.config.awaits_data])


def _is_one_cell(job: Job) -> bool:
    """Whether the job has no axis and no tuned range, so that its one cell must apply."""
    return not job.axes and not job.variants[0].tuned


def _check_configs(job: Job, configs: list[Config]) -> None:
    if configs and _is_one_cell(job) and (incompatibility := configs[0].incompatibility()):
        raise job.locate(incompatibility)
    for note in {note: None for config in configs for note in warnings_for(config, job)}:
        log.warning(note)
    last = max((config.rounds for config in configs), default=0)
    if late := [r for config in configs[:1] for r in config.tracking.save_updates if r > last]:
        log.warning("tracking.save_updates names round %d, but the last is %d.", late[0], last)


def prepare(job: Job, fetch: Fetch | None = None) -> Grid:
    """Builds the job's cells. Without `fetch`, those that start from a stored run cannot run."""
    return Inspector(fetch).prepare(job)


def with_tasks(job: Job) -> list[Variant]:
    """The job's variants with their tasks. It loads only the data that have to show theirs."""
    inspector = Inspector(None)
    try:
        return [replace(each, config=inspector.with_task(each.config)) for each in job.variants]
    except InputError as error:
        raise job.locate(error) from None


class Inspector:
    """Does each costly check once, however many cells and grids share it."""

    def __init__(self, fetch: Fetch | None) -> None:
        self._fetch = fetch
        self._known: dict[tuple[str, str], Any] = {}
        self._distinct_weights: dict[bytes, bytes] = {}
        self._datasets: dict[tuple[str, LabelKind | None], Dataset] = {}
        self._classified: set[int] = set()

    def prepare(self, job: Job) -> Grid:
        check_without_data(job)
        cells: dict[str, Cell] = {}
        typed: dict[str, str] = {}
        try:
            for variant in job.variants:
                cell = self._inspect(variant, is_alone=_is_one_cell(job))
                if not (twin := cells.get(cell.id)):
                    cells[cell.id], typed[cell.id] = cell, variant.label
                elif twin.label == cell.label and typed[cell.id] != variant.label:
                    log.info(
                        "%s: two of the grid's values of clients.malicious round to this number of "
                        "attackers, so the cell runs once.",
                        cell.label,
                    )
                else:
                    raise InputError(
                        f"'{twin.label}' and '{cell.label}' are the same cell.", "grid"
                    )
            sources = self._linked(listed := list(cells.values()))
            grid = replace(self.grid_of(job, listed), sources=sources)
        except InputError as error:
            raise job.locate(error) from None
        _check_configs(job, [cell.config for cell in cells.values() if cell.config.clients._names])
        return grid

    def grid_of(self, job: Job, cells: list[Cell]) -> Grid:
        firsts = {cell.id: cell for cell in reversed(cells)}
        if twin := next((cell for cell in cells if firsts[cell.id] is not cell), None):
            raise InputError(f"makes '{firsts[twin.id].label}' and '{twin.label}' one cell.", KEY)
        runnable = [cell.config for cell in cells if not cell.incompatibility]
        return Grid(job, cells, demand_of([(each, self._footprint(each)) for each in runnable]))

    def starting_from(self, cell: Cell, init: Init | None) -> Cell:
        with user_code("init"):
            config = cell.config.model_copy(update={"init": init})
            config = self._with_first_weights(config, cell.dataset)
        new = cell_id(config, cell.dataset, cell.tuned)
        return replace(cell, id=new, setting=setting_id(config), config=config)

    def _linked(self, cells: list[Cell]) -> dict[int, int]:
        """Returns `Grid.sources`, and settles the cells that name a cell but wait for none."""
        inits = enumerate(cell.config.init for cell in cells)
        named = {place: init.cell for place, init in inits if init and init.cell}
        if named and any(cell.tuned for cell in cells):
            raise InputError("cannot go with tuning. Tune first, and then give the values.", KEY)
        sources = {}
        for place, source in sources_of([cell.coordinates for cell in cells], named).items():
            own, first = cells[place], cells[source]
            if source == place:
                cells[place] = self.starting_from(own, None)
            elif first.incompatibility or own.incompatibility:
                reason = f"it starts from '{first.label}', which is not applicable."
                cells[place] = replace(own, incompatibility=own.incompatibility or reason)
            else:
                sources[place], pair = source, (first.config, own.config)
                check = partial(check_start, first.config, first.dataset, own.config, own.dataset)
                key = repr([(_key(c.data, c.model), c.seed, c.tracking.save_model) for c in pair])
                self._once("start", key, check)
        return sources

    def _inspect(self, variant: Variant, is_alone: bool) -> Cell:
        config = self.with_task(variant.config)
        dataset = self._fit(config).dataset
        with user_code("attack"):
            config = with_suited_probes(with_targets(config, dataset), dataset, is_alone)
            other_data = unsuited(config.attack, config.task, dataset)
        config = with_rate(with_clients(config, dataset), dataset)
        clients = config.clients
        variant = replace(variant, coordinates=with_share(variant.coordinates, clients.malicious))
        borrowers = clients.attacker_count * (clients.attacker_data == "borrowed")
        split = f"{_key(config.data, config.partition)} {clients.count} {borrowers}"
        with user_code("partition", nested=False):
            self._once("split", split, lambda: bool(split_of(config, dataset)))  # keeps no rows
        self._try_plugins(config, dataset)
        incompatibility = other_data or (
            config.incompatibility()
            or self._kept_layers(config, dataset).incompatibility(config)
            or applicable.incompatibility(config, dataset)
        )
        if incompatibility and is_alone:
            raise incompatibility
        with user_code("init"):
            config = self._with_first_weights(config, dataset)
        return Cell(
            id=cell_id(config, dataset, variant.tuned),
            setting=setting_id(config),
            label=variant.label,
            coordinates=variant.coordinates,
            attack=variant.shown("attack"),
            defense=variant.shown("defense"),
            config=config,
            dataset=dataset,
            incompatibility=incompatibility.problem if incompatibility else None,
            tuned=variant.tuned,
        )

    def with_task(self, config: Config) -> Config:
        """The config with the task that its data show, if it names none."""
        if "task" in config.model_fields_set or config.data.has_class_labels:
            return config
        try:
            dataset = self._dataset(config.data, None, None)
        except NotPixels:  # the model may yet take the inputs as they are
            dataset = self._dataset(config.data, None, "values")
        if id(dataset) not in self._classified:
            check_task(config.data, dataset)
            self._classified.add(id(dataset))
        return with_task(config, dataset)

    def _once(self, check: str, key: str, compute: Callable[[], Found]) -> Found:
        """The result of this check, which is the same for all cells with this key."""
        if (check, key) not in self._known:
            self._known[check, key] = compute()
        return self._known[check, key]

    def _try_plugins(self, config: Config, dataset: Dataset) -> None:
        if any(each is config.task for each in config.plugins()):
            key = _key(config.data, config.model, config.task)
            with user_code("task"):
                self._once("task", key, partial(try_scores, config, dataset))
        for kind, attempt in (("selection", try_selection), ("compression", try_compression)):
            if (plugin := getattr(config, kind)).writes_in_place:
                with user_code(kind):
                    self._once(kind, _key(config.model, plugin), partial(attempt, config, dataset))

    def _kept_layers(self, config: Config, dataset: Dataset) -> KeptLayers:
        key = _key(config.data, config.model, config.task, config.algorithm)
        with user_code("algorithm"):
            return self._once("kept layers", key, partial(kept_layers, config, dataset))

    def _footprint(self, config: Config) -> Footprint:
        found, key = self._fit(config), _key(config.data, config.model, config.algorithm)
        measure = partial(measure_client_state, config, found.dataset)
        with user_code("algorithm"):
            return Footprint(found, self._once("client state", key, measure))

    def _with_first_weights(self, config: Config, dataset: Dataset) -> Config:
        init, fetch = config.init, self._fetch
        if not init or init.cell or not (path := init.path or (fetch and fetch(str(init.run)))):
            return config
        if init.run:
            params = json.loads(path.with_suffix(".json").read_bytes())
            check_same_split(config.data, dataset, params)

        def read() -> bytes:
            weights = stored_weights(config, dataset, path)
            return self._distinct_weights.setdefault(weights, weights)

        key = f"{_key(config.data, config.model, init)} {config.seed}"  # it decides what is frozen
        return config.model_copy(update={"init": init.holding(self._once("init", key, read))})

    def _fit(self, config: Config) -> ModelProfile:
        key = _key(config.data, config.model, config.task)
        load = partial(self._dataset, config.data, config.task.labels)
        with user_code("model"):
            return self._once("model", key, partial(fit, config, load))

    def _dataset(
        self, source: DataSource, labels: LabelKind | None, reading: Reading | None
    ) -> Dataset:
        source = source.model_copy(update={"read_as": reading or source.read_as})
        key = _key(source.model_copy(update={"holdout": None, "server_share": 1}))
        if (key, labels) not in self._datasets:
            with user_code("data"):
                dataset = source.dataset(labels)
            self._datasets[key, labels] = self._datasets.setdefault((key, dataset.labels), dataset)
        return self._datasets[key, labels]


def _key(*components: Component) -> str:
    """A cache key for these components. It holds their classes, since names may repeat."""
    return repr([(id(type(each)), dict(each)) for each in components])
