"""Loads a job's data and checks every cell against it, before any work starts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from flray import plugins
from flray.component import Component
from flray.config.job import Job, Variant
from flray.config.schema import Config
from flray.data.base import DataSource, holdout_size
from flray.data.dataset import Dataset, Reading
from flray.defenses.base import Rule
from flray.defenses.steps.base import Step
from flray.errors import InputError
from flray.grid.demand import Demand
from flray.grid.fitting import Fit, fit
from flray.grid.footprint import Footprint, demand_of, measure_client_state
from flray.grid.identity import cell_id, essence_id, setting_id, short_hash
from flray.grid.warnings import warnings_for
from flray.simulation.setup import shards_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Cell:
    id: str
    essence: str
    setting: str
    """Two looser identities: see `identity`."""
    label: str
    coordinates: dict[str, object]
    config: Config
    dataset: Dataset
    obstacle: str | None
    """Why the cell is not applicable, if it is not."""


@dataclass(frozen=True)
class Grid:
    job: Job
    cells: list[Cell]
    demand: Demand

    @property
    def id(self) -> str:
        return short_hash([cell.id for cell in self.cells])


def check_without_data(job: Job) -> None:
    """What can be said of a job on a machine that lacks its data."""
    if not job.axes and (obstacle := job.variants[0].config.obstacle()):
        raise job.locate(obstacle)
    notes = {note: None for variant in job.variants for note in warnings_for(variant.config, job)}
    for note in notes:
        log.warning(note)


def prepare(job: Job) -> Grid:
    check_without_data(job)
    inspector = _Inspector()
    cells: dict[str, Cell] = {}
    try:
        for variant in job.variants:
            cell = inspector.inspect(variant, is_alone=not job.axes)
            if twin := cells.get(cell.id):
                raise InputError(f"'{twin.label}' and '{cell.label}' are the same cell.", "grid")
            cells[cell.id] = cell
        runnable = [cell.config for cell in cells.values() if not cell.obstacle]
        sized = [(config, inspector.footprint(config)) for config in runnable]
    except InputError as error:
        raise job.locate(error) from None
    return Grid(job, list(cells.values()), demand_of(sized))


class _Inspector:
    """Does each costly check once, however many cells share it."""

    def __init__(self) -> None:
        self._datasets: dict[str, Dataset] = {}
        self._fits: dict[str, Fit] = {}
        self._client_states: dict[str, int] = {}
        self._splits: set[str] = set()

    def inspect(self, variant: Variant, is_alone: bool) -> Cell:
        config = variant.config
        dataset, adapted = self._fit(config).dataset, self._fit(config).adapted
        clients = config.clients
        borrowers = clients.attacker_count * (clients.attacker_data == "borrowed")
        split = f"{_key(config.data, config.partition)} {clients.count} {borrowers}"
        if split not in self._splits:
            with _user_code("partition", nested=False):
                shards_of(config, dataset)
            self._splits.add(split)
        for attack in (config.attack, *config.evaluation.probes):
            with _user_code("attack"):
                attack.check(dataset.shape)
        obstacle = (
            config.obstacle() or _missing_holdout(config, dataset) or _no_images(config, dataset)
        )
        if obstacle and is_alone:
            raise obstacle
        identity = cell_id(config, dataset, adapted)
        return Cell(
            id=identity,
            essence=essence_id(config, dataset, adapted) if config.plugins() else identity,
            setting=setting_id(config),
            label=variant.label,
            coordinates=variant.coordinates,
            config=config,
            dataset=dataset,
            obstacle=obstacle.problem if obstacle else None,
        )

    def footprint(self, config: Config) -> Footprint:
        found, key = self._fit(config), _key(config.data, config.model, config.algorithm)
        if key not in self._client_states:
            with _user_code("algorithm"):
                self._client_states[key] = measure_client_state(config, found.dataset)
        return Footprint(found, self._client_states[key])

    def _fit(self, config: Config) -> Fit:
        if (key := _key(config.data, config.model)) not in self._fits:
            with _user_code("model"):
                self._fits[key] = fit(config, partial(self._dataset, config.data))
        return self._fits[key]

    def _dataset(self, source: DataSource, reading: Reading | None) -> Dataset:
        source = source.model_copy(update={"read_as": reading or source.read_as})
        if (key := _key(source.model_copy(update={"holdout": None}))) not in self._datasets:
            with _user_code("data"):
                self._datasets[key] = source.dataset()
        return self._datasets[key]


def _key(*components: Component) -> str:
    """Two plugins may have one name."""
    return repr([(id(type(each)), dict(each)) for each in components])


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


@contextmanager
def _user_code(key: str, nested: bool = True) -> Iterator[None]:
    """Any error in a component is bad input here, placed under its key."""
    try:
        yield
    except InputError as error:
        is_placed = not nested or error.key.partition(".")[0] in (key, "data")
        raise (error if is_placed else error.under(key)) from None
    except Exception as error:
        raise InputError(plugins.describe(error), key) from error
