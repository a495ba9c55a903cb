"""What compression and selection ask of the rest of a config."""

from flray.config.cell_settings import CellSettings
from flray.errors import InputError


def incompatibility(config: CellSettings) -> InputError | None:
    return _against_the_code(config) or _against_steering(config)


def _against_the_code(config: CellSettings) -> InputError | None:
    if not (code := config.code):
        return None
    if config.is_encrypted:
        return InputError(
            f"{config.encryption.title} hides every value of an update in a slot of fixed width, "
            f"so {code.title} would save no byte, and nobody could hold an attacker to it. Leave "
            "compression or encryption out.",
            "compression",
        )
    if config.central_privacy and code.error_feedback:
        return InputError(
            "a client's error carries its data, and whether it took part, into later rounds, which "
            "voids the bound of central privacy. Set compression.error_feedback to false, or use "
            "local privacy.",
            "compression",
        )
    if config.evaluation.inversion:
        return InputError(
            f"inversion takes what is sent for a whole update. It does not know {code.title}, and "
            "would understate the leak. Leave evaluation.inversion out.",
            "evaluation.inversion",
        )
    if config.algorithm.keeps_control_variates:
        return InputError(
            f"{config.algorithm.title}'s server derives its control from the clients' exact "
            f"updates, so under {code.title} it would drift from theirs. Use another algorithm, "
            "such as fedprox.",
            "compression",
        )
    return None


def _against_steering(config: CellSettings) -> InputError | None:
    if config.asks_uniformly:
        return None
    key = "defense" if config.selection.is_uniform else "selection"
    who = f"{getattr(config, key).title} has a say in who is asked"
    protocol, selection = config.protocol, config.selection
    if not protocol.follows_selection:
        return InputError(
            f"{who}, but {protocol.title} decides for itself who trains. Use `protocol: rounds`, "
            "or a protocol that sets `follows_selection = True`.",
            key,
        )
    if protocol.is_asynchronous and not selection.draws_by_weights:
        return InputError(
            f"{selection.title} chooses whole cohorts, but {protocol.title} asks one client at a "
            "time. Use a selection that gives `weights`, such as reputation.",
            "selection",
        )
    if config.central_privacy:
        return InputError(
            f"{who}, so clients are not sampled independently, which voids the bound of central "
            "privacy. Use local privacy.",
            key,
        )
    if config.clients.malicious_per_round is not None:
        return InputError(
            f"{who}, and never learns who attacks, so no round can be promised a number of "
            "attackers. Leave clients.malicious_per_round out.",
            "clients.malicious_per_round",
        )
    return None
