"""Loads a job's data and checks every cell against it, before any work starts."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from flray import plugins
from flray.attacker_share import with_share
from flray.cell import named_weights
from flray.cell.clock import Clock, speeds_of
from flray.cell.cohort import attackers_of
from flray.cell.setup import Setup, split_of
from flray.component import Component
from flray.config.expansion import Variant
from flray.config.gossip import disconnection
from flray.config.init import Init
from flray.config.job import Job
from flray.config.privacy import data_incompatibility
from flray.config.schema import Config
from flray.config.tuning import TunedValues
from flray.data.base import DataSource, holdout_size
from flray.data.dataset import Dataset, Reading
from flray.data.inputs import NotPixels
from flray.data.targets import LabelKind
from flray.defenses.base import Rule
from flray.defenses.steps.base import Step
from flray.errors import InputError
from flray.evaluation.trial import try_scores
from flray.grid.communication import try_code, try_selection
from flray.grid.defaults import check_task, with_rate, with_task
from flray.grid.demand import Demand
from flray.grid.fitting import ModelProfile, fit
from flray.grid.footprint import Footprint, demand_of, measure_client_state
from flray.grid.from_data import unsuited, with_clients, with_suited_probes, with_targets
from flray.grid.identity import cell_id, family_id, lineage_id, setting_id, short_hash
from flray.grid.kept_layers import KeptLayers, kept_layers
from flray.grid.starting import KEY, check_start, sources_of
from flray.grid.stored_split import check_same_split
from flray.grid.warnings import warnings_for
from flray.labels import value_label
from flray.models.network import build_network
from flray.randomness import stream

log = logging.getLogger(__name__)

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
    """By their places: the cells that wait for another's final model, each with that other."""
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
        self._first_weights: dict[str, bytes] = {}
        self._distinct_weights: dict[bytes, bytes] = {}
        self._datasets: dict[tuple[str, LabelKind | None], Dataset] = {}
        self._fits: dict[str, ModelProfile] = {}
        self._kept: dict[str, KeptLayers] = {}
        self._client_states: dict[str, int] = {}
        self._splits: set[str] = set()
        self._scored: set[str] = set()
        self._tried: set[str] = set()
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
        with _user_code("init"):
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
        sources, tried = {}, set()
        for place, source in sources_of([cell.coordinates for cell in cells], named).items():
            own, first = cells[place], cells[source]
            if source == place:
                cells[place] = self.starting_from(own, None)
            elif first.incompatibility or own.incompatibility:
                reason = f"it starts from '{first.label}', which is not applicable."
                cells[place] = replace(own, incompatibility=own.incompatibility or reason)
            else:
                sources[place], pair = source, (first.config, own.config)
                if (key := repr([(_key(c.data, c.model), c.seed) for c in pair])) not in tried:
                    check_start(first.config, first.dataset, own.config, own.dataset)
                    tried.add(key)
        return sources

    def _inspect(self, variant: Variant, is_alone: bool) -> Cell:
        config = self.with_task(variant.config)
        dataset = self._fit(config).dataset
        with _user_code("attack"):
            config = with_suited_probes(with_targets(config, dataset), dataset, is_alone)
            other_data = unsuited(config.attack, config.task, dataset)
        config = with_rate(with_clients(config, dataset), dataset)
        clients = config.clients
        variant = replace(variant, coordinates=with_share(variant.coordinates, clients.malicious))
        borrowers = clients.attacker_count * (clients.attacker_data == "borrowed")
        split = f"{_key(config.data, config.partition)} {clients.count} {borrowers}"
        if split not in self._splits:
            with _user_code("partition", nested=False):
                split_of(config, dataset)
            self._splits.add(split)
        if any(each is config.task for each in config.plugins()):
            self._try_scores(config, dataset)
        self._try_communication(config, dataset)
        incompatibility = other_data or (
            config.incompatibility()
            or _cut_off_nodes(config)
            or self._kept_layers(config, dataset).conflict(config)
            or _missing_holdout(config, dataset)
            or _no_images(config, dataset)
            or _nobody_in_time(config, dataset)
        )
        incompatibility = incompatibility or data_incompatibility(config, dataset.shape)
        if incompatibility and is_alone:
            raise incompatibility
        with _user_code("init"):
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

    def _try_scores(self, config: Config, dataset: Dataset) -> None:
        if (key := _key(config.data, config.model, config.task)) not in self._scored:
            with _user_code("task"):
                try_scores(config, dataset)
            self._scored.add(key)

    def _kept_layers(self, config: Config, dataset: Dataset) -> KeptLayers:
        if (
            key := _key(config.data, config.model, config.task, config.algorithm)
        ) not in self._kept:
            with _user_code("algorithm"):
                self._kept[key] = kept_layers(config, dataset)
        return self._kept[key]

    def _try_communication(self, config: Config, dataset: Dataset) -> None:
        for kind, attempt in (("selection", try_selection), ("compression", try_code)):
            plugin = getattr(config, kind)
            if plugin.writes_in_place and (key := _key(config.model, plugin)) not in self._tried:
                with _user_code(kind):
                    attempt(Setup.of(config, dataset))
                self._tried.add(key)

    def _footprint(self, config: Config) -> Footprint:
        found, key = self._fit(config), _key(config.data, config.model, config.algorithm)
        if key not in self._client_states:
            with _user_code("algorithm"):
                self._client_states[key] = measure_client_state(config, found.dataset)
        return Footprint(found, self._client_states[key])

    def _with_first_weights(self, config: Config, dataset: Dataset) -> Config:
        init, fetch = config.init, self._fetch
        if not init or init.cell or not (path := init.path or (fetch and fetch(str(init.run)))):
            return config
        if init.run:
            check_same_split(
                config.data, dataset, json.loads(path.with_suffix(".json").read_bytes())
            )
        # The seed decides what is frozen.
        if (
            key := f"{_key(config.data, config.model, init)} {config.seed}"
        ) not in self._first_weights:
            network = build_network(
                config.model, config.task, dataset, stream(config.seed, "weights")
            )
            named_weights.load(network, path, named_weights.meaning_of(config.model, dataset))
            weights = network.vector.numpy().tobytes()
            self._first_weights[key] = self._distinct_weights.setdefault(weights, weights)
        return config.model_copy(update={"init": init.holding(self._first_weights[key])})

    def _fit(self, config: Config) -> ModelProfile:
        if (key := _key(config.data, config.model, config.task)) not in self._fits:
            with _user_code("model"):
                self._fits[key] = fit(
                    config, partial(self._dataset, config.data, config.task.labels)
                )
        return self._fits[key]

    def _dataset(
        self, source: DataSource, labels: LabelKind | None, reading: Reading | None
    ) -> Dataset:
        source = source.model_copy(update={"read_as": reading or source.read_as})
        key = _key(source.model_copy(update={"holdout": None, "server_share": 1}))
        if (key, labels) not in self._datasets:
            with _user_code("data"):
                dataset = source.dataset(labels)
            self._datasets[key, labels] = self._datasets.setdefault((key, dataset.labels), dataset)
        return self._datasets[key, labels]


def _key(*components: Component) -> str:
    """A cache key for these components. It holds their classes, since names may repeat."""
    return repr([(id(type(each)), dict(each)) for each in components])


def _cut_off_nodes(config: Config) -> InputError | None:
    if not config.gossip or config.gossip.allow_disconnected:
        return None
    return disconnection(config, attackers_of(config.clients, config.seed).tolist())


def _missing_holdout(config: Config, dataset: Dataset) -> InputError | None:
    parts: tuple[Rule | Step | None, ...] = (config.rule, *config.steps)
    needy = [part for part in parts if part and part.needs_holdout]
    if needy and not holdout_size(config.data, dataset):
        return InputError(
            f"{needy[0].title} needs server data. Set data.holdout to 100.", "defense"
        )
    return None


def _no_images(config: Config, dataset: Dataset) -> InputError | None:
    if config.training.augment and not dataset.shape.is_image:
        return InputError(
            f"augmentation needs images, but a sample has shape {dataset.shape.sample}. Leave "
            "training.augment out.",
            "training.augment",
        )
    return None


def _nobody_in_time(config: Config, dataset: Dataset) -> InputError | None:
    if config.clients.speed:
        with _user_code("clients.speed"):
            speeds_of(config)
    return Clock(Setup.of(config, dataset)).incompatibility() if config.server.deadline else None


@contextmanager
def _user_code(key: str, nested: bool = True) -> Iterator[None]:
    """Reports any error that a component raises as bad input under this config key."""
    try:
        yield
    except InputError as error:
        is_placed = not nested or error.key.partition(".")[0] in (key, "data")
        raise (error if is_placed else error.under(key)) from None
    except Exception as error:
        raise InputError(plugins.describe(error), key) from error
