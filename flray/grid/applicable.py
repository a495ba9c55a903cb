"""Finds what keeps a cell from running, where that takes its data or its seed's draws to see."""

from flray.cell.clock import Clock, speeds_of
from flray.cell.cohort import attackers_of
from flray.cell.setup import Setup
from flray.config.gossip import disconnection
from flray.config.privacy import data_incompatibility
from flray.config.schema import Config
from flray.data.base import holdout_size
from flray.data.dataset import Dataset
from flray.defenses.base import Rule
from flray.defenses.steps.base import Step
from flray.errors import InputError
from flray.grid.user_code import user_code


def incompatibility(config: Config, dataset: Dataset) -> InputError | None:
    return (
        _cut_off_nodes(config)
        or _missing_holdout(config, dataset)
        or _no_images(config, dataset)
        or _nobody_in_time(config, dataset)
        or data_incompatibility(config, dataset.shape)
    )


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
        with user_code("clients.speed"):
            speeds_of(config)
    return Clock(Setup.of(config, dataset)).incompatibility() if config.server.deadline else None
