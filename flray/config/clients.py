"""The config's `clients` section."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)

from flray import registry
from flray.attacker_share import count_of, real_share
from flray.component import Settings
from flray.errors import InputError
from flray.protocols.speeds import Speed
from flray.validation import canonical, canonical_word

MAX_CLIENTS = 1_000_000
COUNT_IDS_OR_NAMES = WithJsonSchema(
    {"type": ["integer", "string", "array", "null"], "items": {"type": ["integer", "string"]}}
)


class Clients(Settings):
    count: int = Field(10, ge=1, le=MAX_CLIENTS)
    """Under `partition: natural` it follows from the data."""
    per_round: PositiveInt | None = None
    """Clients sampled in each round; by default all."""
    malicious: float = 0.0
    """The fraction of all clients that attack, rounded to the nearest count. If a job names an
    attack and leaves out both this and `attackers`, it is 0.2."""
    attackers: Annotated[NonNegativeInt | tuple[NonNegativeInt, ...] | None, COUNT_IDS_OR_NAMES] = (
        None
    )
    """In place of `malicious`: how many clients attack, or a list of their ids, from 0. Natural
    clients may be listed by name."""
    attacker_data: Annotated[Literal["own", "borrowed"], BeforeValidator(canonical)] = "own"
    """`borrowed`: the honest clients hold all the data, and each attacker gets a random draw from
    all of it, as large as their mean share."""
    weights: Annotated[Literal["samples", "equal"], BeforeValidator(canonical)] = "samples"
    """`equal`: every client counts as holding one sample, wherever clients are weighed."""
    malicious_per_round: NonNegativeInt | None = None
    """A fixed number of attackers in each round, in place of leaving it to the sampling."""
    dropout: float = 0.0
    """The chance that a sampled client sends nothing."""
    speed: Annotated[Speed, registry.AsSpec] | None = None
    """How fast each client is, as in `{name: lognormal, sigma: 1}`. By default all are alike, and
    `rounds` keeps no simulated time."""

    _names: tuple[str, ...] = PrivateAttr(())
    """The names of natural clients, once the data is loaded."""

    @field_serializer("attackers")
    def _by_name(self, attackers: Any) -> Any:
        """Writes natural attackers by name, since an id could be another client's name."""
        is_named = self._names and isinstance(attackers, tuple)
        return [self._names[client] for client in attackers] if is_named else attackers

    @field_validator("speed", mode="before")
    @classmethod
    def _build_speed(cls, spec: Any, info: ValidationInfo) -> Speed | None:
        if canonical_word(spec) in (None, "none"):
            return None
        return registry.build("speed", spec, info.context or Path())

    @field_validator("malicious", "dropout")
    @classmethod
    def _a_fraction(cls, value: float) -> float:
        if not 0 <= value <= 1:
            hint = f" For {value:g}% write {value / 100:g}." if 1 < value <= 100 else ""
            raise ValueError(f"is a fraction from 0 to 1, but is {value:g}.{hint}")
        return value

    @field_validator("attackers", mode="before")
    @classmethod
    def _a_count_or_ids(cls, value: Any) -> Any:
        if isinstance(value, float) and 0 < value <= 1:
            raise ValueError(f"is a count or a list of ids. For {value:g} use clients.malicious.")
        listed = value if isinstance(value, list | tuple) else [value]
        if names := [each for each in listed if isinstance(each, str) and not each.isdecimal()]:
            raise ValueError(
                f"has '{names[0]}', but only the clients of `partition: natural` have names. Give "
                "a count, or a list of ids."
            )
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.check_counts()
        return self

    def check_counts(self) -> None:
        self._attackers_exist()
        self._enough_of_each()
        self.__dict__["malicious"] = real_share(self.malicious, self.count)

    def _attackers_exist(self) -> None:
        if self.attackers is not None and self.malicious:
            raise InputError("and clients.malicious both say who attacks. Remove one.", "attackers")
        if isinstance(self.attackers, tuple):
            self.__dict__["attackers"] = ids = tuple(sorted(self.attackers))
            if len(set(ids)) < len(ids):
                raise InputError("names a client twice.", "attackers")
            if ids and ids[-1] >= self.count:
                raise InputError(
                    f"names client {ids[-1]}, but the ids are 0 to {self.count - 1}.", "attackers"
                )
        if self.attacker_count > self.count:
            raise InputError(
                f"is {self.attackers}, but clients.count, which includes them, is {self.count}.",
                "attackers",
            )
        if self.attacker_data == "borrowed" and self.attacker_count == self.count:
            raise InputError("needs an honest client to hold the data.", "attacker_data")

    def _enough_of_each(self) -> None:
        self.__dict__["per_round"] = sampled = self.sampled
        if sampled > self.count:
            raise InputError(f"is {sampled}, but there are {self.count} clients.", "per_round")
        attackers = self.attacker_count
        least, most = max(sampled - self.count + attackers, 0), min(sampled, attackers)
        if self.malicious_per_round is not None and not least <= self.malicious_per_round <= most:
            raise InputError(
                f"must be from {least} to {most}, since a round takes {sampled} of {self.count} "
                f"clients and {attackers} of them are attackers.",
                "malicious_per_round",
            )

    @property
    def sampled(self) -> int:
        return self.per_round or self.count

    @property
    def attacker_count(self) -> int:
        if self.attackers is not None:
            return len(self.attackers) if isinstance(self.attackers, tuple) else self.attackers
        return count_of(self.malicious, self.count)

    @property
    def assumed_attackers(self) -> int:
        """A defence's default `f`. It follows from the config, never from a round's true count."""
        return max(1, -(-self.attacker_count * self.sampled // self.count))
