"""What cannot work where there is no server."""

from collections.abc import Iterator

from flray.attacks.threat import roles_of
from flray.config.cell_settings import CellSettings
from flray.defenses.base import Rule
from flray.errors import InputError
from flray.wording import first_few

MOST_NAMED = 8


def incompatibility(config: CellSettings) -> InputError | None:
    if not config.gossip:
        return None
    found = (InputError(problem, key) for key, problem in _needs_a_server(config))
    return next(found, None) or _too_few_neighbors(config)


def _needs_a_server(config: CellSettings) -> Iterator[tuple[str, str]]:
    """Each key whose value cannot work without a server, with the reason."""
    server, algorithm, clients = config.server, config.algorithm, config.clients
    if config.is_encrypted:
        yield "encryption", "hides updates from a server, but under gossip nodes read the models."
    if config.mechanism:
        yield "privacy", "has no epsilon under gossip, where nodes send whole models. Remove it."
    if config.code:
        yield "compression", "encodes updates to a server, but under gossip nodes send models."
    if not config.asks_uniformly:
        key = "defense" if config.selection.is_uniform else "selection"
        yield key, "has a say in whom a server asks, and gossip has none."
    if not isinstance(config.defense, Rule):
        yield (
            "defense",
            f"{config.defense.title} chooses by reports to a server, and gossip has none. Use a "
            "rule that reads the updates.",
        )
    if algorithm.has_server_half:
        yield "algorithm", f"{algorithm.title} needs a server for its half, and gossip has none."
    if algorithm.is_personal:
        yield "algorithm", f"{algorithm.title} needs a global model, and gossip has none."
    for key, is_set in (
        ("optimizer", not server.optimizer.is_plain_sgd),
        ("lr", server.lr != 1),
        ("weight_decay", server.weight_decay),
    ):
        if is_set:
            yield f"server.{key}", f"is a server's, and gossip has none. Use training.{key}."
    if clients.sampled < clients.count:
        yield "clients.per_round", "needs a server that samples. Under gossip use clients.dropout."
    if config.evaluation.inversion:
        yield "evaluation.inversion", "is a curious server's attack, and gossip has no server."
    if config.tracking.save_updates:
        yield "tracking.save_updates", "saves what a server gets, and gossip has none."
    if any(role.own_only for role in roles_of(config.attack)):
        yield (
            "attack.knowledge",
            "cannot be `own` under gossip, where attackers craft from each victim's model.",
        )
    if clients.attacker_count == clients.count:
        yield "clients", "has no honest node, and under gossip only those are scored."


def _too_few_neighbors(config: CellSettings) -> InputError | None:
    neighbors = config.topology.neighbors
    needed = [config.defense_at(node).required_updates() - 1 for node in range(len(neighbors))]
    if not (short := [node for node, own in enumerate(neighbors) if len(own) < needed[node]]):
        return None
    node, f = short[0], config.defense_at(short[0]).f_if_any
    assumed = "" if f is None else f" with f = {f}"
    others = f" Also short: {_named(short[1:])}." if short[1:] else ""
    lower = ", lower defense.f, or give each node its own in protocol.f" * bool(f)
    return InputError(
        f"{config.defense.title}{assumed} needs {needed[node]} neighbours, but node {node} has "
        f"{len(neighbors[node])}.{others} Use a denser graph{lower}.",
        "protocol.graph",
    )


def disconnection(config: CellSettings, attackers: list[int]) -> InputError | None:
    """Names the nodes that the graph cuts off. `attackers` are those of the cell's seed."""
    cause, parts = "the graph is disconnected", config.topology.parts()
    if len(parts) == 1 and config.is_attacked:
        cause = f"the honest nodes are disconnected without the attackers, {_named(attackers)}"
        parts = config.topology.parts(without=attackers)
    if len(parts) == 1:
        return None
    return InputError(
        f"{cause}: nothing joins {_named(parts[0])} to {_named(parts[-1])}. Use a denser graph, or "
        "set protocol.allow_disconnected to study just that.",
        "protocol.graph",
    )


def _named(nodes: list[int]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {first_few(nodes, MOST_NAMED)}"
