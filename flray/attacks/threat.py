"""The threat model of a cell: which attack each attacker runs, and what that attack may know."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from flray.attacks.base import Attack, NoAttack
from flray.attacks.mix import Mix
from flray.wording import listed


class Role(NamedTuple):
    """One attack as it runs: alone, or as a part of a mix."""

    attack: Attack
    lie: bool | Literal["cosine"]
    own_only: bool
    """It knows only its own attackers' data and updates: `knowledge: own`."""
    place: int = 0
    label: str = ""
    """Its name in metrics, if it is a part of a mix."""

    @property
    def reads_honest(self) -> bool:
        """Whether it reads the honest clients' updates and the defence's state."""
        return self.attack.needs_honest and not self.own_only

    @property
    def reads_own(self) -> bool:
        """Whether it reads the updates that its attackers would send if they were honest."""
        return self.own_only and bool(self.attack.needs_honest or self.lie)

    def metric(self, name: str) -> str:
        return f"{self.label}/{name}" if self.label else name


def parts_of(attack: Attack) -> tuple[Attack, ...]:
    """The attacks in a mix. Any other attack has no parts."""
    return attack.of if isinstance(attack, Mix) else ()


def roles_of(attack: Attack) -> list[Role]:
    if not isinstance(attack, Mix):
        return [Role(attack, attack.lie, attack.knowledge == "own")]
    return [
        Role(
            part, attack.lie or part.lie, "own" in (attack.knowledge, part.knowledge), place, label
        )
        for place, (part, label) in enumerate(zip(attack.of, attack.labels, strict=True))
    ]


def seat_of(attack: Attack, rank: int) -> tuple[int, int]:
    """The place of this attacker's role, and its rank among those who share the role."""
    return attack.seat(rank) if isinstance(attack, Mix) else (0, rank)


def attacking(attack: Attack, ranks: dict[int, int], round: int) -> dict[int, int]:
    """Leaves out the attackers whose part of a mix is not active: they are honest for now."""
    if not isinstance(attack, Mix):
        return ranks
    is_active = [part.is_active(round) for part in attack.of]
    return {client: rank for client, rank in ranks.items() if is_active[attack.seat(rank)[0]]}


def preparers(attack: Attack, ranks: dict[int, int]) -> list[int]:
    """Of these attackers, the first of each role that has something to prepare."""
    roles, firsts = roles_of(attack), dict[int, int]()
    for client in sorted(ranks) if any(role.attack.prepares_rounds for role in roles) else ():
        firsts.setdefault(seat_of(attack, ranks[client])[0], client)
    return [client for place, client in firsts.items() if roles[place].attack.prepares_rounds]


def reads_honest(attack: Attack) -> bool:
    return any(role.reads_honest for role in roles_of(attack))


def enough_honest(attack: Attack) -> int | None:
    """With so many honest updates the attackers need not train."""
    return None if attack.knowledge == "own" else attack.enough_honest


def what_it_knows(attack: Attack) -> str:
    """A sentence for a report; empty where nobody attacks."""
    if isinstance(attack, NoAttack):
        return ""
    return " ".join(
        f"{role.label or attack.title} was allowed to know {listed([*_known(role)], 'and')}."
        for role in roles_of(attack)
    )


def _known(role: Role) -> Iterator[str]:
    yield from ("the global model", "its attackers' data")
    if role.reads_honest:
        yield from ("every honest update", "the defence with its state and its data")
    elif role.attack.needs_honest:
        yield from ("the updates that they would send if honest", "the defence's rule")
    if role.lie and not role.own_only:
        yield "the honest clients' reports"
