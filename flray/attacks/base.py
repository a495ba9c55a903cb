"""The base class of attacks, and what an attack is told at each of its steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from torch import Tensor, nn

from flray.attacks.finding import Finding
from flray.attacks.foresight import AttackerData, Claim, ServerFork
from flray.attacks.line import Line, simulated_line
from flray.attacks.victim import Victim
from flray.capabilities import defining, keeping, promise
from flray.component import Component, Context, Rate
from flray.data.dataset import DataShape, Samples
from flray.defenses.base import Aggregate
from flray.models.network import Network
from flray.tasks.base import Task
from flray.tasks.classification import Classification
from flray.validation import canonical_word


@dataclass(kw_only=True)
class ClientContext(Context):
    """One attacker, while it prepares its data and trains."""

    client: int
    """Its id."""
    rank: int
    """This client's place among all the attackers, from 0."""
    samples: int
    """How many it holds before any poisoning."""
    data: DataShape
    """The shape of a sample, and the number of classes."""
    network: Network
    """The model in training: its `module`, its flat `parameters` and its `layers`."""
    state: dict[str, Any]
    """This attacker's own, kept across rounds and checkpoints."""
    model: Tensor = None  # type: ignore[assignment]
    """The global model's trainable parameters. Treat it as read-only."""
    honest_update: Callable[[], Tensor] = None  # type: ignore[assignment]
    """What this client would send in this round if it were honest. It costs a training, and is
    for `prepare` and `poison_data` only."""
    task: Task = field(default_factory=Classification)
    """What the federation learns: `task.loss(output, y)` is the honest clients' loss."""


@dataclass(kw_only=True)
class CraftContext(Context):
    """The round's attackers together, after training. Treat the tensors as read-only."""

    model: Tensor
    """The global model's trainable parameters."""
    honest: Tensor
    """The honest updates as sent, one a row. It has no rows unless the attack `needs_honest`.
    Under `knowledge: own` they are the attackers' own."""
    participants: int
    """The updates that the server will get: honest and malicious."""
    attacker_share: float
    """The attackers' share of the samples behind this round's updates."""
    server_lr: float
    """The config's `server.lr`."""
    simulate: Callable[[Tensor], Aggregate]
    """`simulate(updates)` is what the server would decide on these malicious updates and the
    honest ones. The weights list the attackers first, and all is zero if it would skip the round.
    Only for an attack that `needs_honest`."""
    layers: dict[str, slice] = field(default_factory=dict)
    """Each trainable parameter's name, and its columns in the updates."""
    line: Callable[[Tensor, Tensor], Line] = None  # type: ignore[assignment]
    """`line(origin, direction)(t)` simulates all attackers sending origin + t x direction. Against
    most built-in rules a try then needs no pass over the updates."""
    attackers: tuple[int, ...] = ()
    """The ids of the clients behind the rows of `updates`."""
    honest_clients: tuple[int, ...] = ()
    """The ids of those behind the rows of `honest`."""
    fork: Callable[[], ServerFork] = None  # type: ignore[assignment]
    """`fork()` is the server as it is before this round, to play rounds ahead on. Only for an
    attack that `needs_honest`."""
    own: AttackerData = None  # type: ignore[assignment]
    """These attackers' clean samples, and what any model makes of them."""
    last_round: int = None  # type: ignore[assignment]
    """The last round in which it attacks: that of the run, or its `stop` or its mix's. Only for an
    attack that `needs_last_round`."""
    claims: Sequence[Claim] | None = None
    """Set it to a `Claim` for each attacker, to choose what they report in this round."""
    victim: Victim | None = None
    """Under gossip: the node that this call crafts for, which takes the server's place."""

    def __post_init__(self) -> None:
        if self.line is None:
            self.line = partial(simulated_line, self.simulate, self.honest)


class Attack(Component):
    """Override any of three steps: the data, the training step, and the finished updates.

    `self.state` is shared by all attackers. Write it in `craft` or `observe`, which run once a
    round; the other methods run on many machines and have `context.state` to write to.
    """

    needs_honest: ClassVar[bool] = False
    """`craft` reads the honest updates. Under encryption that is a worst case."""
    needs_last_round: ClassVar[bool] = False
    """`craft` reads when the run ends, so a longer run cannot go on from a shorter one."""
    trains: ClassVar[bool] = True
    """False skips local training, so that `craft` gets zero updates."""
    enough_honest: ClassVar[int | None] = promise(None)
    """With so many honest updates `craft` reads none of its own, so the attackers need not train.
    It holds for the class that sets it, and is not inherited."""

    # Writing a method declares that step. The steps that an attack leaves out cost nothing.
    poisons_data: ClassVar[bool] = defining("poison_data")
    poisons_alike_each_round: ClassVar[bool] = False
    has_own_loss: ClassVar[bool] = defining("loss")
    adjusts_gradient: ClassVar[bool] = defining("adjust_gradient")
    acts_after_training: ClassVar[bool] = defining("after_training")
    crafts_updates: ClassVar[bool] = defining("craft")
    at_most_scales_updates: ClassVar[bool] = keeping("craft")
    observes_model: ClassVar[bool] = defining("observe")
    has_goal: ClassVar[bool] = defining("goal")
    has_own_timing: ClassVar[bool] = defining("is_active")
    prepares_rounds: ClassVar[bool] = False
    acts_after_steps: ClassVar[bool] = False

    start: PositiveInt = 1
    """The first round of the attack. Before it the attackers are honest."""
    stop: PositiveInt | None = None
    """The last round of the attack; by default it never stops."""
    lie: bool | Literal["cosine"] = False
    """Report an honest client's cosine and norm; `cosine` fakes the cosine alone."""
    claim_samples: Annotated[int, Field(ge=1, le=10**12)] | None = None
    """Report this sample count in place of the true one. Under `clients.weights: equal` nobody is
    asked for any."""
    knowledge: Annotated[Literal["all", "own"], BeforeValidator(canonical_word)] = "all"
    """`own` keeps the honest clients' updates and reports from the attack, and the defence's state
    and data. The updates that the attackers would send if they were honest take their place."""
    speed: Rate | None = None
    """The attackers' speed in simulated time, where the median client's is 1. By default each keeps
    its own from `clients.speed`."""
    hold_back: Annotated[int, Field(ge=2)] | None = None
    """Under `buffered`: attackers keep their finished updates until the next round whose number is
    a multiple of this, and then arrive together."""

    @model_validator(mode="after")
    def _starts_before_it_stops(self) -> Self:
        if self.stop is not None and self.stop < self.start:
            raise ValueError(f"`stop` ({self.stop}) is before `start` ({self.start}).")
        return self

    def is_active(self, round: int) -> bool:
        return self.start <= round <= (self.stop or round)

    @property
    def brings_test_data(self) -> bool:
        """Whether `goal` ignores the samples that it is given, so that no holdout can score it."""
        return False

    @property
    def tampers_with_training(self) -> bool:
        steps = (self.has_own_loss, self.adjusts_gradient, self.acts_after_steps)
        return any(steps) or self.acts_after_training

    def check(self, data: DataShape) -> None:
        """Raise an InputError if the attack cannot work on such data."""

    def poison_data(self, x: Tensor, y: Tensor, context: ClientContext) -> tuple[Tensor, Tensor]:
        """The data to train on, from a copy of the client's. `rng` repeats in every round.

        An attacker that is left with no samples takes no step, and logs `no_samples`.
        """
        return x, y

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, context: ClientContext) -> Tensor:
        """The loss of one batch."""
        return context.task.loss(model(x), y)

    def adjust_gradient(self, gradient: Tensor, context: ClientContext) -> Tensor:
        """The flat gradient that the optimiser gets in place of this one."""
        return gradient

    def after_training(self, x: Tensor, y: Tensor, context: ClientContext) -> None:
        """Inspect the trained `context.network` on the data it trained on."""

    def craft(self, updates: Tensor, context: CraftContext) -> Tensor:
        """What the attackers send in place of `updates`: a row each, or one vector for all."""
        return updates

    def observe(self, step: Tensor) -> None:
        """See the change of the global parameters after each round: zero if it was skipped."""

    def goal(self, x: Tensor, y: Tensor) -> Samples | None:
        """For a targeted attack: test inputs, and the labels it wants the model to give them.

        The share that get those labels is the success rate. Leave out the target class.
        """
        return None

    def goal_samples(self, x: Tensor, y: Tensor) -> Samples | None:
        """What flray calls in place of `goal`, which is the name of a parameter in `auto`."""
        return self.goal(x, y)

    def explain(self) -> Finding | None:
        """After the last round: what a search has found."""
        return None


class StagedAttack(Attack):
    """An attack with two further steps: one before a round's training, and one within it."""

    prepares_rounds = defining("prepare")
    acts_after_steps = defining("after_step")

    def prepare(self, x: Tensor, y: Tensor, context: ClientContext) -> None:
        """Once a round, before anybody trains, on the clean data of the round's first attacker.

        What it writes to `self.state` reaches all attackers in the same round, and `goal`.
        """

    def after_step(self, context: ClientContext) -> None:
        """Change `context.network.parameters` after a step of the optimiser. dsgd takes none."""


class NoAttack(Attack):
    """Every client is honest, whatever `clients.malicious` says."""

    name = "none"
