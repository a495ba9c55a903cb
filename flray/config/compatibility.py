"""Finds the components of a cell that cannot work together."""

from pathlib import Path
from typing import Any

from flray.attacks.backdoor import OwnPace
from flray.attacks.threat import parts_of
from flray.config import communication, gossip, task, timing
from flray.config import privacy as private
from flray.config.cell_settings import CellSettings
from flray.errors import InputError
from flray.training.settings import Training
from flray.validation import validate


def incompatibility(config: CellSettings) -> InputError | None:
    """The first reason why the cell cannot run, if it has any."""
    checks = (
        task.incompatibility,
        _nobody_attacks,
        _other_training,
        gossip.incompatibility,
        timing.incompatibility,
        communication.incompatibility,
        private.incompatibility,
        _too_few_updates,
    )
    return next(filter(None, (check(config) for check in checks)), None)


def _nobody_attacks(config: CellSettings) -> InputError | None:
    clients = config.clients
    if config.is_attacked and clients.malicious and not clients.attacker_count:
        return InputError(
            f"{clients.malicious:g} of {clients.count} clients is nobody, so the defence would "
            "meet no attack. Raise the share, or give a count in clients.attackers.",
            "clients.malicious",
        )
    return None


def required_training(config: CellSettings) -> dict[str, Any]:
    if not (requires := config.algorithm.requires):
        return {}
    try:
        checked = validate(Training, requires, Path.cwd())
    except InputError as error:
        raise InputError(f"{config.algorithm.title}.requires: {error}", "algorithm") from None
    return {key: value for key, value in checked if key in checked.model_fields_set}


def _other_training(config: CellSettings) -> InputError | None:
    for key, wanted in required_training(config).items():
        if (given := getattr(config.training, key)) != wanted:
            typed, given = ("epochs", config.training.epochs) if given is None else (key, given)
            return InputError(
                f"{config.algorithm.title} works only with training.{key} = {wanted}, but "
                f"training.{typed} is {given}. Leave that key out.",
                f"training.{typed}",
            )
    attacks = (config.attack, *parts_of(config.attack))
    has_epochs = any(isinstance(each, OwnPace) and each.epochs for each in attacks)
    if has_epochs and "steps" in config.algorithm.requires:
        return InputError(
            f"{config.algorithm.title} fixes the steps of a round, so attackers cannot train "
            "for longer. Leave attack.epochs out.",
            "attack.epochs",
        )
    return None


def _too_few_updates(config: CellSettings) -> InputError | None:
    defense, sampled = config.defense, config.clients.sampled
    if sampled < defense.required_updates() and not config.gossip:
        assumed = "" if (f := defense.f_if_any) is None else f" with f = {f}"
        key = "protocol.size" if config.protocol.round_size else "clients.per_round"
        return InputError(
            f"{defense.title}{assumed} needs {defense.required_updates()} updates, but a round "
            f"has {sampled}. Raise {key}{' or lower defense.f' * bool(assumed)}.",
            "defense",
        )
    return None
