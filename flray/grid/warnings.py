"""Settings that can run, but probably not as the user expects."""

from collections.abc import Iterator

from flray.attacks.threat import parts_of, reads_honest, seat_of
from flray.config.job import Job
from flray.config.schema import Config
from flray.plugins.inputs import why_unknown
from flray.training.settings import Training


def warnings_for(config: Config, job: Job) -> Iterator[str]:
    if config.incompatibility():
        return
    clients = config.clients
    key = "malicious" if clients.attackers is None else "attackers"
    swept_to_zero = not getattr(clients, key) and f"clients.{key}" in job.axes
    if config.is_attacked and not clients.attacker_count and not swept_to_zero:
        given = clients.malicious if key == "malicious" else 0
        yield f"Nobody attacks: clients.{key} is {given:g} of {clients.count}."
    if config.attack.start > config.rounds:
        yield f"Nobody attacks: attack.start is after the last round, {config.rounds}."
    yield from _idle_parts(config)
    asks_all = clients.sampled == clients.count
    if asks_all and not (config.selection.is_uniform or config.selection.writes_in_place):
        yield f"{config.selection.title} changes nothing: all are asked. Set clients.per_round."
    for plugin in config.plugins():
        if why := why_unknown(plugin):
            yield f"{plugin.title} runs again every time, and is never resumed: {why}."
    training, server = config.training, config.server
    if training.optimizer != "sgd" and training.momentum != Training().momentum:
        yield f"training.momentum is SGD's: {training.optimizer} does not use it."
    if training.optimizer == "adamw" and not training.weight_decay:
        yield "adamw is adam while training.weight_decay is 0."
    attacks = (config.attack, *parts_of(config.attack))
    replaces = any(getattr(attack, "replace", None) is True for attack in attacks)
    if replaces and not server.optimizer.is_plain_sgd:
        yield (
            "attack.replace divides by server.lr, which replaces the model under sgd but not under "
            f"{server.optimizer.title}. Use attack.scale."
        )
    if config.algorithm.keeps_control_variates and not config.defense.is_plain_mean:
        yield (
            "What a defence clips or leaves out adds up in scaffold's control from round to round, "
            "so the pair may be less robust than the defence alone."
        )
    if config.cipher and config.cipher.warning:
        yield config.cipher.warning
    if config.is_encrypted and reads_honest(config.attack):
        yield f"{config.attack.title} reads the honest updates: under encryption, a worst case."
    if config.central_privacy and reads_honest(config.attack):
        yield (
            f"{config.attack.title} reads the honest updates before the noise, as a worst case. "
            "It can send them on, so the run has no epsilon. With `knowledge: own` it has one."
        )
    if config.mechanism and config.mechanism.delta * clients.count >= 1:
        yield "privacy.delta is not below 1 / clients.count: it allows a whole client to leak."
    if config.mechanism and config.init:
        yield "Epsilon is of this run alone: it does not cover what `init`'s weights have learnt."


def _idle_parts(config: Config) -> Iterator[str]:
    mix, attackers = config.attack, config.clients.attacker_count
    for place, part in enumerate(parts_of(mix) if attackers else ()):
        first, last = max(mix.start, part.start), config.rounds
        if not any(seat_of(mix, rank)[0] == place for rank in range(attackers)):
            yield (
                f"Nobody runs the mix's {part.title}: it has {len(parts_of(mix))} attacks, but "
                f"only {attackers} of the clients attack."
            )
        elif first > min(mix.stop or last, part.stop or last, last):
            yield f"Nobody runs the mix's {part.title}: `start` and `stop` leave it no round."
