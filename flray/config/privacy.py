"""What encryption and differential privacy ask of the rest of a config."""

from math import ceil, sqrt
from typing import Any

from flray.config.cell_settings import CellSettings
from flray.data.dataset import DataShape
from flray.defenses.base import Rule
from flray.defenses.steps.bucketing import first_buckets
from flray.errors import InputError
from flray.privacy.accounting import check_reachable, noise_for
from flray.privacy.base import Central
from flray.transports.encrypted import SMALLEST_BUCKET, EncryptedTransport
from flray.transports.two_server import TwoServerTransport

DEVIATIONS = 10  # no draw goes so far


def defaults(config: CellSettings) -> dict[str, Any]:
    """The sections in which a key that the user left out has another default here."""
    changes: dict[str, Any] = {}
    privacy = config.mechanism
    if privacy and "weights" not in config.clients.model_fields_set:
        changes["clients"] = config.clients.model_copy(update={"weights": "equal"})
    if privacy and "delta" not in privacy.model_fields_set:
        delta = min(privacy.delta, float(f"{0.1 / config.clients.count:.1g}"))
        changes["privacy"] = privacy.model_copy(update={"delta": delta})
    buckets = first_buckets(config.defense) if config.cipher else None
    if buckets and "smallest" not in buckets.model_fields_set:
        first = buckets.model_copy(update={"smallest": min(SMALLEST_BUCKET, buckets.size)})
        changes["defense"] = config.defense.model_copy(update={"steps": (first, *config.steps[1:])})
    return changes


def check(config: CellSettings) -> None:
    """Raises an error for what is wrong whatever the attack and the defence are."""
    if config.cipher:
        try:
            config.cipher.check(most_terms(config))
        except InputError as error:
            raise error.under("encryption") from None
    if config.mechanism:
        check_reachable(config.mechanism, config.rounds)
    if (inversion := config.evaluation.inversion) and inversion.rounds[-1] > config.rounds:
        raise InputError(
            f"names round {inversion.rounds[-1]}, but the last is {config.rounds}.",
            "evaluation.inversion.rounds",
        )


def most_in_a_round(config: CellSettings) -> int:
    """Under independent sampling a cohort is larger than this less than once in 1e20 rounds."""
    clients = config.clients
    if not config.central_privacy:
        return clients.sampled
    return min(clients.sampled + ceil(DEVIATIONS * (sqrt(clients.sampled) + 2)), clients.count)


def most_terms(config: CellSettings) -> int:
    """The most terms in a sum of ciphertexts, where central privacy's noise counts as one."""
    return most_in_a_round(config) + bool(config.central_privacy)


def central_noise(config: CellSettings, privacy: Central) -> float:
    """The noise's standard deviation, as a multiple of the clip."""
    if privacy.noise is not None:
        return privacy.noise
    rate = config.clients.sampled / config.clients.count
    return noise_for(privacy, rate, config.rounds)


def private_under(config: CellSettings) -> str:
    """The least that it takes to hide the updates from this cell's defence."""
    if config.gossip:  # its nodes read their neighbours' models
        return "no"
    if EncryptedTransport.serves(config.defense):
        return "one key"
    return "two servers" if TwoServerTransport.serves(config.defense) else "no"


def incompatibility(config: CellSettings) -> InputError | None:
    return _voids_the_bound(config) or _is_hidden(config) or _opens_a_client(config)


def data_incompatibility(config: CellSettings, data: DataShape) -> InputError | None:
    if config.evaluation.inversion and not (data.is_image and min(data.sample[1:]) >= 3):
        return InputError(
            f"inversion is scored on images of 3 x 3 or more, but a sample has shape "
            f"{data.sample}. Leave evaluation.inversion out.",
            "evaluation.inversion",
        )
    return None


def _is_hidden(config: CellSettings) -> InputError | None:
    defense, scheme = config.defense, config.encryption.title
    if config.transport().serves(defense):
        return None
    reader = defense.part_reading_coordinates if isinstance(defense, Rule) else defense
    if not config.cipher:
        return InputError(
            f"{(reader or defense).title} reads the updates' coordinates, and {scheme} opens only "
            "their inner products. Use a rule such as krum or geometric_median, or a cipher such "
            "as ckks with `steps: [bucketing]`.",
            "defense",
        )
    return InputError(
        f"{defense.title} reads the updates, which {scheme} hides. Use `encryption: "
        f"{'none' if reader else 'two_server'}`, a defence that reads only reports (fedavg, "
        "ppbrfl), or `bucketing` as its first step.",
        "defense",
    )


def _opens_a_client(config: CellSettings) -> InputError | None:
    if not (config.cipher and (buckets := first_buckets(config.defense))):
        return None
    if buckets.smallest < SMALLEST_BUCKET:
        key = "size" if buckets.size < SMALLEST_BUCKET else "smallest"
        return InputError(
            f"a bucket of one would be one client's update, decrypted. Set bucketing's `{key}` to "
            f"{SMALLEST_BUCKET} or more.",
            "defense",
        )
    if _weighs_by_steps(config):
        return InputError(
            f"{config.algorithm.title} may open each bucket again, weighted by its members' steps, "
            "and two such means give their updates away. Set training.steps.",
            "algorithm",
        )
    return None


def _voids_the_bound(config: CellSettings) -> InputError | None:
    privacy, algorithm = config.mechanism, config.algorithm.title
    if not privacy:
        return None
    voids = f"which voids the bound of {privacy.title} privacy"
    if not config.protocol.trains_the_sample:
        return InputError(
            f"{config.protocol.title} decides for itself who trains and how often, {voids}. Use "
            "`protocol: rounds`.",
            "protocol",
        )
    if config.is_timed and not config.training.steps:
        return InputError(
            f"the time that a client takes tells its steps, and so its sample count, {voids}. Set "
            "training.steps.",
            "training.steps",
        )
    if config.clients.weights != "equal":
        return InputError(
            f"weights by sample count use a number that no noise covers, {voids}. Leave "
            "clients.weights out.",
            "clients.weights",
        )
    if config.clients.attacker_data == "borrowed" and config.clients.attacker_count:
        return InputError(
            f"attackers that borrow samples train on the honest clients' data, {voids}. Leave "
            "clients.attacker_data out.",
            "clients.attacker_data",
        )
    if config.central_privacy:
        return _voids_the_sum(config, config.central_privacy, voids)
    if _weighs_by_steps(config):
        return InputError(
            f"{algorithm} tells the server each client's steps, and so its sample count, {voids}. "
            "Set training.steps.",
            "algorithm",
        )
    return None


def _voids_the_sum(config: CellSettings, privacy: Central, voids: str) -> InputError | None:
    defense = config.defense
    if not defense.is_plain_mean:
        who = defense.title + " behind its steps" * bool(config.steps)
        return InputError(
            f"{who} reads the {'updates' if config.rule else 'reports'} before any noise, {voids}. "
            "Use plain fedavg, or local privacy, which any defence may follow.",
            "defense",
        )
    if config.clients.malicious_per_round is not None:
        return InputError(
            f"with a fixed number of attackers clients are not sampled independently, {voids}. "
            "Leave clients.malicious_per_round out.",
            "clients.malicious_per_round",
        )
    if config.algorithm.has_server_half:
        return InputError(
            f"{config.algorithm.title}'s server half reads who took part, {voids}. Use local "
            "privacy, or an algorithm such as fedprox.",
            "algorithm",
        )
    if config.cipher:
        reach = DEVIATIONS * central_noise(config, privacy) * privacy.clip
        if reach > config.cipher.range:
            return InputError(
                f"{config.encryption.title} would clip the noise, {voids}. Raise encryption.range "
                f"to {ceil(reach)}.",
                "encryption.range",
            )
    return None


def _weighs_by_steps(config: CellSettings) -> bool:
    return config.algorithm.has_server_half and not config.training.steps
