"""What cannot work with a protocol in which updates arrive late, or with one where none do."""

from flray.attacks.threat import parts_of
from flray.config.cell_settings import CellSettings
from flray.errors import InputError


def incompatibility(config: CellSettings) -> InputError | None:
    protocol = config.protocol.title
    if config.protocol.is_asynchronous:
        return _needs_whole_rounds(config, protocol)
    attacks = (config.attack, *parts_of(config.attack))
    if config.is_attacked and any(each.hold_back for each in attacks):
        return InputError(
            f"under {protocol} no update arrives in a later round, so none can be held back. Use "
            "`protocol: buffered`, or leave attack.hold_back out.",
            "attack.hold_back",
        )
    return None


def _needs_whole_rounds(config: CellSettings, protocol: str) -> InputError | None:
    if config.algorithm.has_server_half:
        return InputError(
            f"{config.algorithm.title}'s server half takes each update for a whole change of the "
            f"current model, but under {protocol} they are old and weighted. Use an algorithm such "
            "as fedprox, or `protocol: rounds`.",
            "algorithm",
        )
    if config.server.deadline:
        return InputError(
            f"{protocol} waits for no cohort, so it has no deadline. Leave server.deadline out.",
            "server.deadline",
        )
    if config.clients.malicious_per_round is not None:
        return InputError(
            f"under {protocol} the order of arrival decides who is in a round. Leave "
            "clients.malicious_per_round out, and use attack.speed or attack.hold_back.",
            "clients.malicious_per_round",
        )
    if config.evaluation.inversion and config.is_encrypted:
        return InputError(
            f"under {protocol} a sum mixes updates of different models. Inversion assumes one, and "
            "would understate the leak. Leave evaluation.inversion out.",
            "evaluation.inversion",
        )
    return None
