"""The small sections of a config: `server`, `evaluation`, `resources` and `tracking`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from flray.arithmetic.stripes import MOST_STRIPES
from flray.attacks.base import Attack
from flray.component import Decay, Rate, Settings
from flray.optimizers.base import ServerOptimizer
from flray.privacy.settings import OptionalInversion
from flray.registry import AsSpec, built
from flray.validation import canonical, canonical_word

Auto = Annotated[Literal["auto"], BeforeValidator(canonical_word)]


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
    deadline: PositiveFloat | None = None
    """The same in simulated seconds, so the same clients are cut off on every machine."""

    @model_validator(mode="after")
    def _at_its_optimizers_rate(self) -> Self:
        if "lr" not in self.model_fields_set:
            self.__dict__["lr"] = self.optimizer.default_lr
        return self


class Evaluation(Settings):
    scores_probes_on_holdout: ClassVar[bool] = False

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
