"""The keys of a config, with their defaults and limits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from flray.algorithms.base import ClientAlgorithm
from flray.arithmetic.stripes import MOST_STRIPES
from flray.attacks.backdoor import OwnPace
from flray.attacks.base import Attack, NoAttack
from flray.attacks.threat import parts_of
from flray.component import Component, Decay, Rate, Settings
from flray.config import privacy as private
from flray.config.clients import Clients
from flray.config.init import Init, init_from
from flray.config.natural import awaits_names, clients_section
from flray.crypto.base import Cipher, NoEncryption, Scheme
from flray.data.base import DataSource
from flray.data.partitions import Partition
from flray.defenses.base import Defense, Rule
from flray.defenses.fedavg import FedAvg
from flray.defenses.steps.base import Step
from flray.errors import InputError
from flray.models.base import Model
from flray.optimizers.base import ServerOptimizer
from flray.plugins import live
from flray.privacy.base import Privacy
from flray.privacy.settings import OptionalInversion
from flray.registry import AsSpec, built
from flray.tasks.base import Task
from flray.training.settings import Training
from flray.transports.plain import PlainUpdates
from flray.transports.summed import SummedUpdates
from flray.transports.updates import Updates
from flray.validation import canonical, canonical_word, validate

FORMAT = 1
MAX_ROUNDS = 1_000_000
COMPARED_COHORT = 100  # up to here honest updates are kept, to compare the attackers' with

Auto = Annotated[Literal["auto"], BeforeValidator(canonical_word)]


def _section(settings: type[Settings]) -> BeforeValidator:
    return BeforeValidator(
        lambda values, info: validate(settings, {} if values is None else values, info.context)
    )


class ServerSettings(Settings):
    optimizer: Annotated[ServerOptimizer, built("optimizer"), AsSpec] = Field(
        "sgd", validate_default=True
    )
    lr: Rate = 1.0
    """The optimiser's rate. Under `sgd` it scales the defence's result. By default 1, and 0.01
    under `adam`, `yogi` and `adagrad`."""
    weight_decay: Decay = 0.0
    """This times the parameters is added to the optimiser's gradient, after the defence."""
    buffers: Annotated[Literal["bounded", "weighted"], BeforeValidator(canonical)] = "bounded"
    """Under any defence but plain `fedavg`, outliers among BatchNorm's buffers are left out.
    `weighted` takes their mean by the defence's weights, which one attacker can take anywhere."""
    timeout: PositiveFloat | None = None
    """Seconds that a client may take in a round before it is cut off and counted as dropped."""

    @model_validator(mode="after")
    def _at_its_optimizers_rate(self) -> Self:
        if "lr" not in self.model_fields_set:
            self.__dict__["lr"] = self.optimizer.default_lr
        return self


class Evaluation(Settings):
    every: PositiveInt = 1
    """Rounds between evaluations. The last round is always evaluated."""
    probes: tuple[Annotated[Attack, built("attack"), AsSpec], ...] = ()
    """Targeted attacks whose success rate is measured without running them. A grid's cells
    without attack get the grid's targeted attacks."""
    inversion: OptionalInversion = None
    """Has a curious server try to recover training images, as in `{rounds: [1]}`."""


class Resources(Settings):
    """How the work is spread. None of it changes a result."""

    actors: Auto | PositiveInt = "auto"
    """Client actors for each running cell."""
    gpus_per_actor: Auto | Annotated[float, Field(ge=0, le=1)] = "auto"
    """A fraction of a GPU; 0 trains on CPUs."""
    crypto_workers: Auto | PositiveInt = "auto"
    """Encryption workers for each running cell."""
    shards: Auto | Annotated[int, Field(ge=0, le=MOST_STRIPES)] = "auto"
    """Actors that share a round's updates by columns, in place of the server. 0 is none."""
    parallel_cells: Auto | PositiveInt = "auto"
    """Cells that run at once."""
    wait: PositiveFloat = 3600.0
    """Seconds to wait for a busy or starting cluster before a cell fails."""


class Tracking(Settings):
    """What is kept. None of it changes a result."""

    save_model: bool = True
    """Log each cell's final model."""
    save_state: bool = True
    """Log each cell's last checkpoint, from which it goes on when `rounds` is raised."""
    save_pictures: bool = True
    """Draw each cell's own pictures, which takes longer than a small cell's rounds."""
    save_updates: tuple[PositiveInt, ...] = ()
    """The rounds whose updates are logged, as the defence gets them."""
    wait: PositiveFloat = 600.0
    """Seconds to wait at the end for an MLflow server that is down."""

    @field_validator("save_updates", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        if isinstance(given, bool):
            raise ValueError("is a list of rounds, such as [1, 50].")
        return () if given is None else [given] if isinstance(given, int) else given


class Config(Settings):
    """One cell."""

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
    clients: Annotated[Clients, BeforeValidator(clients_section)] = Clients()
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

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.awaits_data:
            return self
        self.__dict__["defense"] = _with_f(self.defense, self.clients.assumed_attackers)
        self.__dict__["training"] = self.training.with_defaults(self._required_training())
        if self.tracking.save_updates and self.is_encrypted:
            raise InputError(
                f"would show the updates that {self.encryption.title} hides from the server. "
                "Remove it, or use `encryption: none`.",
                "tracking.save_updates",
            )
        self.__dict__.update(private.defaults(self))
        private.check(self)
        return self

    @property
    def awaits_data(self) -> bool:
        """Its clients are the data's own, and `grid.from_data` has yet to fill them in."""
        return awaits_names(self.partition, self.clients)

    @property
    def cipher(self) -> Cipher | None:
        return self.encryption if isinstance(self.encryption, Cipher) else None

    @property
    def is_encrypted(self) -> bool:
        """Under a cipher, or shared between two servers."""
        return not isinstance(self.encryption, NoEncryption)

    @property
    def rule(self) -> Rule | None:
        """The defence, if it reads the updates."""
        defense = self.defense
        return defense if isinstance(defense, Rule) and defense.reads_updates else None

    @property
    def can_shard(self) -> bool:
        return bool(self.rule and not self.is_encrypted and not self.rule.part_needing_tensor)

    @property
    def is_attacked(self) -> bool:
        return not isinstance(self.attack, NoAttack)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.defense.steps if isinstance(self.defense, Rule) else ()

    def attacks_in(self, round: int) -> bool:
        return self.is_attacked and self.attack.is_active(round)

    def client_lr(self, round: int) -> float:
        return self.training.lr_in(round, self.rounds)

    def updates_kind(self, cohort: int, attacked: bool) -> type[Updates]:
        """How the updates travel in a round of so many clients, with attackers or without."""
        if required := private.required_kind(self):
            return required
        is_one_known_sum = type(self.defense) is FedAvg and not self.rule
        is_read = self.algorithm.overrides("finish_round") or (
            attacked and (self.attack.needs_honest or cohort <= COMPARED_COHORT)
        )
        return SummedUpdates if is_one_known_sum and not is_read else PlainUpdates

    def components(self) -> Iterator[Component]:
        yield from (value for _, value in self if isinstance(value, Component))
        yield from (self.training.schedule, self.server.optimizer)
        yield from (*self.steps, *self.evaluation.probes)
        for attack in (self.attack, *self.evaluation.probes):
            yield from parts_of(attack)

    def plugins(self) -> list[Component]:
        """The user's own components, but for the data source, which counts by what it loads."""
        others = (each for each in self.components() if each is not self.data)
        return [each for each in others if ":" in each.reference or live.is_live(each)]

    def running_plugins(self) -> list[Component]:
        """Those whose methods are called round after round."""
        return [each for each in self.plugins() if not isinstance(each, Model | Partition)]

    def incompatibility(self) -> InputError | None:
        """Why this pairing cannot run: an error for one run, `not_applicable` in a grid."""
        found = self._attack_incompatibility() or self._training_incompatibility()
        return found or private.incompatibility(self) or self._defense_incompatibility()

    def _attack_incompatibility(self) -> InputError | None:
        clients = self.clients
        if self.is_attacked and clients.malicious and not clients.attacker_count:
            return InputError(
                f"{clients.malicious:g} of {clients.count} clients is nobody, so the defence would "
                "meet no attack. Raise the share, or give a count in clients.attackers.",
                "clients.malicious",
            )
        return None

    def _required_training(self) -> dict[str, Any]:
        if not (requires := self.algorithm.requires):
            return {}
        try:
            checked = validate(Training, requires, Path.cwd())
        except InputError as error:
            raise InputError(f"{self.algorithm.title}.requires: {error}", "algorithm") from None
        return {key: value for key, value in checked if key in checked.model_fields_set}

    def _training_incompatibility(self) -> InputError | None:
        for key, wanted in self._required_training().items():
            if (given := getattr(self.training, key)) != wanted:
                typed, given = ("epochs", self.training.epochs) if given is None else (key, given)
                return InputError(
                    f"{self.algorithm.title} works only with training.{key} = {wanted}, but "
                    f"training.{typed} is {given}. Leave that key out.",
                    f"training.{typed}",
                )
        attacks = (self.attack, *parts_of(self.attack))
        has_epochs = any(isinstance(each, OwnPace) and each.epochs for each in attacks)
        if has_epochs and "steps" in self.algorithm.requires:
            return InputError(
                f"{self.algorithm.title} fixes the steps of a round, so attackers cannot train "
                "for longer. Leave attack.epochs out.",
                "attack.epochs",
            )
        return None

    def _defense_incompatibility(self) -> InputError | None:
        defense, sampled = self.defense, self.clients.sampled
        if sampled < defense.required_updates():
            assumed = f" with f = {defense.f}" if hasattr(defense, "f") else ""
            return InputError(
                f"{defense.title}{assumed} needs {defense.required_updates()} updates, but a round "
                f"has {sampled}. Raise clients.per_round{' or lower defense.f' * bool(assumed)}.",
                "defense",
            )
        return None


def _with_f(component: Any, f: int) -> Any:
    """The defence or step, with every `f` that the user left out filled in."""
    changes: dict[str, Any] = {}
    if "f" in type(component).model_fields and "f" not in component.model_fields_set:
        changes["f"] = f
    if getattr(component, "steps", None):
        changes["steps"] = tuple(_with_f(step, f) for step in component.steps)
    return component.model_copy(update=changes)
