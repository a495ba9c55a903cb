"""Completes a config from its data: the natural clients, and the attacks that suit it."""

from pathlib import Path

from flray.attacks.backdoor import Backdoor
from flray.attacks.base import Attack
from flray.attacks.threat import parts_of
from flray.config.natural import with_names
from flray.config.schema import Config
from flray.config.task import attack_incompatibility
from flray.data.dataset import Dataset, Unsuited
from flray.data.partitions import natural_clients
from flray.tasks.base import Task
from flray.validation import validate


def with_clients(config: Config, dataset: Dataset) -> Config:
    """Fills in natural clients and validates again, since defaults such as `f` follow them."""
    if not (clients := natural_clients(config.partition, dataset)):
        return config
    given = {key: value for key, value in config if key in config.model_fields_set}
    return validate(Config, given | {"clients": with_names(config.clients, clients.names)}, Path())


def with_targets(config: Config, dataset: Dataset) -> Config:
    """Fills in the backdoors' default targets, so that a run stores those that it used."""

    def filled(attack: Attack) -> Attack:
        if parts := parts_of(attack):
            return attack.model_copy(update={"of": tuple(map(filled, parts))})
        return attack.for_data(dataset.shape) if isinstance(attack, Backdoor) else attack

    changes: dict[str, object] = {"attack": filled(config.attack)}
    if probes := tuple(map(filled, config.evaluation.probes)):
        changes["evaluation"] = config.evaluation.model_copy(update={"probes": probes})
    return config.model_copy(update=changes)


def unsuited(attack: Attack, task: Task, dataset: Dataset) -> Unsuited | None:
    """Why the attack does not suit this kind of data, if so. Any other error is raised."""
    if found := attack_incompatibility(attack, task):
        return found
    try:
        attack.check(dataset.shape)
    except Unsuited as reason:
        return reason
    return None


def with_suited_probes(config: Config, dataset: Dataset, is_alone: bool) -> Config:
    """Drops the probes that do not suit the data. In a job of one cell that is an error."""
    reasons = [unsuited(probe, config.task, dataset) for probe in config.evaluation.probes]
    if not any(reasons):
        return config
    if is_alone:
        raise Unsuited(next(filter(None, reasons)).problem, "evaluation.probes")
    probes = zip(config.evaluation.probes, reasons, strict=True)
    kept = tuple(probe for probe, reason in probes if not reason)
    return config.model_copy(
        update={"evaluation": config.evaluation.model_copy(update={"probes": kept})}
    )
