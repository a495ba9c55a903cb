"""The breaking point: the least share of attackers at which a defence loses 10 points."""

from dataclasses import dataclass, field

from flray.attacker_share import count_of
from flray.leaderboard.board import Board
from flray.leaderboard.record import CellKey
from flray.report.shortfall import clear_loss

LADDER = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45)

Rung = dict[str, list[CellKey]]
"""The cells of one number of attackers, by attack."""


@dataclass(frozen=True)
class Blow:
    """The worst that a number of attackers did to a defence."""

    rung: Rung
    attack: str
    harm: float | None
    """None if the defence failed or cannot run."""
    breaks: bool
    """On the mean over the seeds."""
    broken_seeds: int
    """Those in which any of the attacks took as much."""

    @property
    def keys(self) -> list[CellKey]:
        return self.rung[self.attack]

    @property
    def attackers(self) -> int:
        return self.keys[0].attackers

    @property
    def seeds(self) -> int:
        return max(map(len, self.rung.values()))


@dataclass(frozen=True)
class Bisection:
    wanted: list[CellKey] = field(default_factory=list)
    """The cells that it needs in order to go on."""
    at_home: Blow | None = None
    """With the setting's own number of attackers."""
    breaking: Blow | None = None
    held: list[Blow] = field(default_factory=list)
    """With each smaller number of attackers, from the least."""

    @property
    def is_done(self) -> bool:
        return bool(self.at_home) and not self.wanted


def bisect(board: Board, defense: str) -> Bisection:
    """Starts at the setting's own attackers, under all attacks. The other rungs meet the search
    and the worst of those."""
    setting, record = board.setting, board.record
    attacks = [attack for attack in setting.variants[defense] if attack != setting.clean]
    clean = board.unattacked(defense)
    if clean is None or board.far_better_unattacked(defense) or not (attacks and record.attackers):
        return Bisection()
    counts = sorted({record.attackers, *(count_of(each, record.clients) for each in LADDER)} - {0})

    def rung(place: int, seeds: int | None = None) -> Rung:
        return {a: board.all_seeds(defense, a, counts[place])[:seeds] for a in attacks}

    def missing(*rungs: Rung) -> list[CellKey]:
        return board.missing(key for each in rungs for keys in each.values() for key in keys)

    low, place, high = -1, counts.index(record.attackers), len(counts)
    blows: dict[int, Blow] = {}
    at_home = None
    while high - low > 1:
        if wanted := missing(rung(place)):
            return Bisection(wanted, at_home)
        blows[place] = blow = _worst(board, rung(place), clean)
        if not at_home:
            at_home = blow
            attacks = [a for a in attacks if a == blow.attack or a in setting.searches(goal=False)]
        low, high = (low, place) if blow.breaks else (place, high)
        place = (low + high) // 2
    # Fewer attackers may break what more do not, since the defence is told their number.
    skipped = [place for place in range(high) if place not in blows]
    if wanted := missing(*(rung(place, seeds=1) for place in skipped)):
        return Bisection(wanted, at_home)
    for place in skipped:
        blows[place] = _worst(board, rung(place, seeds=1), clean)
        if blows[place].breaks:
            if wanted := missing(rung(place)):
                return Bisection(wanted, at_home)
            blows[place] = _worst(board, rung(place), clean)
        if blows[place].breaks:
            high = place
            break
    return Bisection([], at_home, blows.get(high), [blows[place] for place in range(high)])


def _worst(board: Board, rung: Rung, clean: float) -> Blow:
    """A defence that raises an error, or runs under no untargeted attack, does not hold."""
    score = board.setting.headline
    most = clear_loss(score, clean)
    cells = [key for keys in rung.values() for key in keys]

    def harm_of(keys: list[CellKey]) -> float | None:
        mean = board.mean(keys, score.name)
        return None if mean is None else score.sign * (clean - mean)

    harms = {a: harm for a, keys in rung.items() if (harm := harm_of(keys)) is not None}
    attack = max(harms, key=harms.__getitem__, default=next(iter(rung)))
    harm = harms.get(attack)
    if harm is None or harm < most:
        lost = [key.attack for key in cells if board.record.cells[key].status == "failed"]
        untargeted = [each for each in board.setting.attacks_with(goal=False) if each in rung]
        if not harms.keys() & untargeted:
            lost += untargeted
        if lost:
            attack, harm = lost[0], None
    broken = {key.seed for key in cells if (harm_of([key]) or 0) >= most > 0}
    return Blow(rung, attack, harm, harm is None or harm >= most, len(broken))
