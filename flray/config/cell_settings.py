"""The keys of one cell, with their defaults and limits, and what follows from them."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
)

from flray.algorithms.base import ClientAlgorithm
from flray.attacks.base import Attack, NoAttack
from flray.attacks.threat import parts_of
from flray.component import Component, Settings
from flray.compression.base import Compression
from flray.config.clients import Clients
from flray.config.init import Init, init_from
from flray.config.natural import awaits_names, clients_section
from flray.config.sections import Evaluation, Resources, ServerSettings, Tracking
from flray.crypto.base import Cipher, NoEncryption, Scheme
from flray.data.base import DataSource
from flray.data.partitions import Partition
from flray.defenses.base import Defense, Rule
from flray.defenses.steps.base import Step
from flray.graphs.base import Graph
from flray.graphs.topology import Topology, topology_of
from flray.models.base import Model
from flray.plugins import live
from flray.privacy.base import Central, GaussianMechanism, Privacy
from flray.protocols.base import Protocol
from flray.protocols.gossip import Gossip
from flray.registry import AsSpec, built
from flray.selection.base import Selection
from flray.tasks.base import Task
from flray.training.settings import Training
from flray.transports.base import Transport
from flray.transports.encrypted import EncryptedTransport
from flray.transports.plain import PlainTransport
from flray.transports.sharded import ShardedTransport
from flray.transports.summed import SummedTransport
from flray.transports.two_server import TwoServerTransport
from flray.validation import validate

MAX_ROUNDS = 1_000_000
COMPARED_COHORT = 100  # up to here honest updates are kept, to compare the attackers' with


def _section(settings: type[Settings]) -> BeforeValidator:
    return BeforeValidator(
        lambda values, info: validate(settings, {} if values is None else values, info.context)
    )


def with_f(component: Any, f: int, even_if_given: bool = False) -> Any:
    """The defence or step, with every `f` that the user left out filled in."""
    changes: dict[str, Any] = {}
    given = set() if even_if_given else component.model_fields_set
    if component.f_name in type(component).model_fields.keys() - given:
        changes[component.f_name] = f
    if getattr(component, "steps", None):
        changes["steps"] = tuple(with_f(step, f, even_if_given) for step in component.steps)
    return component.model_copy(update=changes)


class CellSettings(Settings):
    """Each key is checked on its own here. `Config` checks them against each other."""

    seed: int = Field(0, ge=0, lt=2**63)
    rounds: int = Field(10, ge=1, le=MAX_ROUNDS)
    data: Annotated[DataSource, built("data"), AsSpec] = Field("digits", validate_default=True)
    task: Annotated[Task, built("task"), AsSpec] = Field("classification", validate_default=True)
    """Labels that look like amounts are refused unless this key is given."""
    partition: Annotated[Partition, built("partition"), AsSpec] = Field(
        "iid", validate_default=True
    )
    model: Annotated[Model, built("model"), AsSpec] = Field("mlp", validate_default=True)
    init: Annotated[Init | None, BeforeValidator(init_from)] = None
    """The first weights, in place of those from the seed."""
    protocol: Annotated[Protocol, built("protocol"), AsSpec] = Field(
        "rounds", validate_default=True
    )
    clients: Annotated[Clients, BeforeValidator(clients_section)] = Field(
        Clients(), validate_default=True
    )
    selection: Annotated[Selection, built("selection"), AsSpec] = Field(
        "uniform", validate_default=True
    )
    compression: Annotated[Compression, built("compression"), AsSpec] = Field(
        "none", validate_default=True
    )
    algorithm: Annotated[ClientAlgorithm, built("algorithm"), AsSpec] = Field(
        "local_sgd", validate_default=True
    )
    training: Annotated[Training, _section(Training)] = Training()
    server: Annotated[ServerSettings, _section(ServerSettings)] = ServerSettings()
    evaluation: Annotated[Evaluation, _section(Evaluation)] = Evaluation()
    attack: Annotated[Attack, built("attack"), AsSpec] = Field("none", validate_default=True)
    defense: Annotated[Defense, built("defense"), AsSpec] = Field("fedavg", validate_default=True)
    encryption: Annotated[Scheme, built("encryption"), AsSpec] = Field(
        "none", validate_default=True
    )
    privacy: Annotated[Privacy, built("privacy"), AsSpec] = Field("none", validate_default=True)
    resources: Annotated[Resources, _section(Resources)] = Resources()
    tracking: Annotated[Tracking, _section(Tracking)] = Tracking()

    @property
    def awaits_data(self) -> bool:
        """Its clients are the data's own, and `grid.from_data` has yet to fill them in."""
        return awaits_names(self.partition, self.clients)

    @property
    def code(self) -> Compression | None:
        """The compression, unless it sends every update as it is."""
        return None if self.compression.is_lossless else self.compression

    @property
    def keeps_errors(self) -> bool:
        """Whether each client keeps what the code has lost of its updates."""
        return bool(self.code and self.code.error_feedback)

    @property
    def defense_steers(self) -> bool:
        return self.defense.steers or any(step.steers for step in self.steps)

    @property
    def asks_uniformly(self) -> bool:
        """Whether it follows from the seed alone who is asked to train."""
        return self.selection.is_uniform and not self.defense_steers

    @property
    def cipher(self) -> Cipher | None:
        return self.encryption if isinstance(self.encryption, Cipher) else None

    @property
    def mechanism(self) -> GaussianMechanism | None:
        """The differential privacy, if there is any."""
        return self.privacy if isinstance(self.privacy, GaussianMechanism) else None

    @property
    def central_privacy(self) -> Central | None:
        return self.privacy if isinstance(self.privacy, Central) else None

    @property
    def gossip(self) -> Gossip | None:
        """The protocol, if it has no server."""
        return self.protocol if isinstance(self.protocol, Gossip) else None

    @property
    def topology(self) -> Topology:
        assert self.gossip
        return topology_of(self.gossip.graph, self.clients.count)

    @property
    def assumed_attackers(self) -> int:
        """A defence's default `f`. Under gossip: their share of what the average node holds."""
        if not self.gossip:
            return self.clients.assumed_attackers
        held = sum(len(own) + 1 for own in self.topology.neighbors)
        return max(1, -(-self.clients.attacker_count * held // self.clients.count**2))

    def defense_at(self, node: int) -> Defense:
        own = self.gossip and self.gossip.f
        return with_f(self.defense, own[node], even_if_given=True) if own else self.defense

    @property
    def is_encrypted(self) -> bool:
        """Whether updates travel under a cipher, or in shares to two servers."""
        return not isinstance(self.encryption, NoEncryption)

    @property
    def rule(self) -> Rule | None:
        """The defence, if it reads the updates."""
        defense = self.defense
        return defense if isinstance(defense, Rule) and defense.reads_updates else None

    @property
    def can_shard(self) -> bool:
        is_plain = not (self.is_encrypted or self.gossip)
        return bool(self.rule and is_plain and not self.rule.part_needing_tensor)

    @property
    def is_attacked(self) -> bool:
        return not isinstance(self.attack, NoAttack)

    @property
    def is_timed(self) -> bool:
        """Whether it keeps simulated time. The attack has no say, so cells can share rounds."""
        return bool(self.clients.speed or self.server.deadline or self.protocol.is_asynchronous)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.defense.all_steps

    def attacks_in(self, round: int) -> bool:
        return self.is_attacked and self.attack.is_active(round)

    def client_lr(self, round: int) -> float:
        return self.training.lr_in(round, self.rounds)

    def transport(self, has_shards: bool = False) -> type[Transport]:
        """How the cell's updates reach its server. This is the one place that decides it."""
        if self.cipher:
            return EncryptedTransport
        if self.is_encrypted:
            return TwoServerTransport
        if has_shards and self.can_shard:
            return ShardedTransport
        needs_each_update = self.central_privacy or self.algorithm.has_server_half or self.gossip
        is_one_sum = self.defense.is_plain_mean and not needs_each_update
        return SummedTransport if is_one_sum else PlainTransport

    def keeps_honest_updates(self, cohort: int, attacked: bool) -> bool:
        """Whether a round's attackers read the honest updates, or the log compares them."""
        return attacked and (self.attack.needs_honest or cohort <= COMPARED_COHORT)

    def sums_on_workers(self, cohort: int, attacked: bool) -> bool:
        """Whether the workers add up the honest updates of such a round, and keep none."""
        return self.transport().can_sum and not self.keeps_honest_updates(cohort, attacked)

    def components(self) -> Iterator[Component]:
        yield from (value for _, value in self if isinstance(value, Component))
        yield from (self.training.schedule, self.server.optimizer)
        yield from filter(None, [self.clients.speed, self.gossip and self.gossip.graph])
        yield from (*self.steps, *self.evaluation.probes)
        for attack in (self.attack, *self.evaluation.probes):
            yield from parts_of(attack)

    def plugins(self) -> list[Component]:
        """The user's own components, but for the data source, which counts by what it loads."""
        others = (each for each in self.components() if each is not self.data)
        return [each for each in others if ":" in each.reference or live.is_live(each)]

    def running_plugins(self) -> list[Component]:
        """Those whose methods are called round after round."""
        return [each for each in self.plugins() if not isinstance(each, Model | Partition | Graph)]
