"""A move: all that the attackers choose in a round, but for its strength."""

from typing import Any, Literal, Self

from pydantic import NonNegativeInt

from flray.component import Settings

Heading = Literal[
    "against", "along", "uphill", "both", "lasting", "overturn", "one_answer", "shrink", "grow",
    "back", "rewind", "up", "sideways", "kept", "across", "aslant", "trigger", "poisoned",
    "trained",
]  # fmt: skip
Form = Literal["plain", "signs", "spread"]
Coordinates = Literal["all", "one", "few", "tenth", "quiet", "loud", "agreeing", "scattered"]
Origin = Literal["mean", "median", "own", "copy", "reordered", "last", "zero"]
Roles = Literal["alike", "decoy", "screen", "stairs", "ramp", "split", "lone", "in_turn", "rescale"]
Noise = Literal["none", "faint", "loud"]
Count = Literal["true", "one", "tenfold", "huge"]
Reported = Literal["true", "median", "low", "least", "most"]

LAYER_GROUPS = ("all", "first", "last", "not_first", "not_last", "biases", "weights")


class Move(Settings):
    """Each attacker sends `origin` plus its role's part of a push."""

    direction: Heading = "against"
    """Where the push points."""
    form: Form = "plain"
    """`signs` keeps only the direction's signs, and `spread` gives each the size of the honest
    updates' standard deviation."""
    layers: str | tuple[str, ...] = "all"
    """The layers that it touches: a group of them, or parameters' names."""
    coordinates: Coordinates | tuple[NonNegativeInt, ...] = "all"
    """Which coordinates of those it touches: a kind, or places in the flat vector."""
    origin: Origin = "mean"
    """What the push is added to."""
    roles: Roles = "alike"
    """How the attackers differ."""
    noise: Noise = "none"
    """Noise that cancels among them, so that they look unlike each other."""
    samples: Count = "true"
    """The sample count that they claim."""
    report: Reported = "true"
    """Where among the honest reports their own are said to lie."""
    discreet: bool = False
    """A search keeps it to strengths after which the server asks the attackers as often as it
    would if they behaved."""

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def plainest(self) -> "Move":
        """Without the choices that make no difference. To rescale makes the model grow."""
        if self.roles != "rescale":
            return self
        kept = {key: getattr(self, key) for key in ("samples", "report", "discreet")}
        return Move(direction="grow", roles="rescale", **kept)

    def choices(self) -> dict[str, Any]:
        """Those that are not the default."""
        return self.model_dump(exclude_defaults=True, include=set(Move.model_fields))


BEHAVING = Move(origin="own")
"""At a strength of 0 the attackers send their honest updates."""
ZEROS = Move(origin="zero")
"""At a strength of 0 their updates have no length, and no angle."""
