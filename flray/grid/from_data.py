"""What only the data can settle of a config: its natural clients, and which attacks suit it."""

from pathlib import Path

from flray.attacks.base import Attack
from flray.config.natural import with_names
from flray.config.schema import Config
from flray.data.dataset import Dataset, Unsuited
from flray.data.partitions import natural_clients
from flray.validation import validate


def with_clients(config: Config, dataset: Dataset) -> Config:
    """Validated anew, since defaults such as a defence's `f` follow from the clients."""
    if not (clients := natural_clients(config.partition, dataset)):
        return config
    given = {key: value for key, value in config if key in config.model_fields_set}
    return validate(Config, given | {"clients": with_names(config.clients, clients.names)}, Path())


def unsuited(attack: Attack, dataset: Dataset) -> Unsuited | None:
    """Why the attack is for another kind of data. Any other fault of it is raised."""
    try:
        attack.check(dataset.shape)
    except Unsuited as reason:
        return reason
    return None


def with_suited_probes(config: Config, dataset: Dataset, is_alone: bool) -> Config:
    """A grid's clean cells measure all its targeted attacks, of which some may not apply."""
    reasons = [unsuited(probe, dataset) for probe in config.evaluation.probes]
    if not any(reasons):
        return config
    if is_alone:
        raise Unsuited(next(filter(None, reasons)).problem, "evaluation.probes")
    probes = zip(config.evaluation.probes, reasons, strict=True)
    kept = tuple(probe for probe, reason in probes if not reason)
    return config.model_copy(
        update={"evaluation": config.evaluation.model_copy(update={"probes": kept})}
    )
