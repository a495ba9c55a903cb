"""Loads a job's data and checks every cell against it, before any work starts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flray import plugins
from flray.algorithms.scaffold import Scaffold
from flray.config.job import Job, Variant
from flray.config.schema import Config
from flray.data.dataset import Dataset
from flray.defenses.base import Rule
from flray.defenses.steps.base import Step
from flray.errors import InputError
from flray.grid.footprint import Footprint, demand_of, measure, measure_client_state
from flray.grid.identity import cell_id, short_hash
from flray.grid.plan import Demand
from flray.optimizers.adaptive import AdaptiveOptimizer
from flray.simulation.setup import shards_of
from flray.training.settings import Training

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Cell:
    id: str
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
    notes = {note: None for variant in job.variants for note in _notes(variant.config, job)}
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
        sized = [(config, inspector.footprint_with_state(config)) for config in runnable]
    except InputError as error:
        raise job.locate(error) from None
    return Grid(job, list(cells.values()), demand_of(sized))


def _notes(config: Config, job: Job) -> Iterator[str]:
    if config.obstacle():
        return
    clients = config.clients
    swept_to_zero = not clients.malicious and "clients.malicious" in job.axes
    if config.is_attacked and not clients.attackers and not swept_to_zero:
        yield f"Nobody attacks: clients.malicious is {clients.malicious:g} of {clients.count}."
    if config.attack.start > config.rounds:
        yield f"Nobody attacks: attack.start is after the last round, {config.rounds}."
    training, server = config.training, config.server
    if training.optimizer != "sgd" and training.momentum != Training().momentum:
        yield f"training.momentum is SGD's: {training.optimizer} does not use it."
    if training.optimizer == "adamw" and not training.weight_decay:
        yield "adamw is adam while training.weight_decay is 0."
    if isinstance(server.optimizer, AdaptiveOptimizer) and "lr" not in server.model_fields_set:
        yield (
            f"Under {server.optimizer.title} every weight moves by up to about server.lr in a "
            "round, and that is 1 by default. Try server.lr: 0.01."
        )
    if isinstance(config.algorithm, Scaffold) and (config.rule or config.defense.name != "fedavg"):
        yield (
            "What a defence clips or leaves out adds up in scaffold's control from round to round, "
            "so the pair may be less robust than the defence alone."
        )
    if config.cipher and config.cipher.warning:
        yield config.cipher.warning
    if config.cipher and config.attack.needs_honest:
        yield f"{config.attack.title} reads the honest updates: under encryption, a worst case."


class _Inspector:
    """Does each costly check once, however many cells share it."""

    def __init__(self) -> None:
        self._datasets: dict[str, Dataset] = {}
        self._footprints: dict[str, Footprint] = {}
        self._client_states: dict[str, int] = {}
        self._splits: set[str] = set()

    def inspect(self, variant: Variant, is_alone: bool) -> Cell:
        config = variant.config
        dataset = self._dataset(config)
        split = repr((config.data, config.partition, config.clients.count))
        if split not in self._splits:
            with _user_code("partition", nested=False):
                shards_of(config, dataset)
            self._splits.add(split)
        self.footprint(config)
        for attack in (config.attack, *config.evaluation.probes):
            with _user_code("attack"):
                attack.check(dataset.shape)
        obstacle = (
            config.obstacle() or _missing_holdout(config, dataset) or _no_images(config, dataset)
        )
        if obstacle and is_alone:
            raise obstacle
        reason = obstacle.problem if obstacle else None
        identity = cell_id(config, dataset)
        return Cell(identity, variant.label, variant.coordinates, config, dataset, reason)

    def footprint(self, config: Config) -> Footprint:
        key = repr((config.data, config.model))
        if key not in self._footprints:
            with _user_code("model"):
                self._footprints[key] = measure(config.model, self._dataset(config))
        return self._footprints[key]

    def footprint_with_state(self, config: Config) -> Footprint:
        key = repr((config.data, config.model, config.algorithm.spec()))
        if key not in self._client_states:
            with _user_code("algorithm"):
                self._client_states[key] = measure_client_state(config, self._dataset(config))
        return self.footprint(config)._replace(client_state=self._client_states[key])

    def _dataset(self, config: Config) -> Dataset:
        key = repr(config.data.spec() | {"holdout": None})
        if key not in self._datasets:
            with _user_code("data"):
                self._datasets[key] = config.data.dataset()
        return self._datasets[key]


def _missing_holdout(config: Config, dataset: Dataset) -> InputError | None:
    parts: tuple[Rule | Step | None, ...] = (config.rule, *config.steps)
    needy = [part for part in parts if part and part.needs_holdout]
    if needy and not config.data.holdout_count(len(dataset.y_train)):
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
        is_placed = not nested or error.key.partition(".")[0] == key
        raise (error if is_placed else error.under(key)) from None
    except Exception as error:
        raise InputError(plugins.describe(error), key) from error
