"""The breaking point: the least share of attackers at which a defence loses 10 points."""

from dataclasses import dataclass, field
from math import isfinite

from flray.attacker_share import count_of
from flray.leaderboard.board import Board
from flray.leaderboard.record import CellKey

LADDER = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45)
BROKEN = 0.1
"""Of a share, or else relative to the score without attack."""


@dataclass(frozen=True)
class Blow:
    """The worst that a number of attackers did to a defence."""

    attackers: int
    attack: str
    keys: list[CellKey]
    harm: float | None
    """None if the defence failed or cannot run."""
    breaks: bool


@dataclass(frozen=True)
class Bisection:
    wanted: list[CellKey] = field(default_factory=list)
    """The cells that it needs in order to go on."""
    at_home: Blow | None = None
    """With the setting's own number of attackers."""
    breaking: Blow | None = None
    held: Blow | None = None
    """With the most attackers that did not break it."""

    @property
    def is_done(self) -> bool:
        return bool(self.at_home) and not self.wanted


def bisect(board: Board, defense: str) -> Bisection:
    """Starts at the setting's own attackers, under all attacks. The other rungs meet the search
    and the worst of those."""
    setting, record = board.setting, board.record
    row = setting.variants[defense]
    attacks = [attack for attack in row if attack != setting.clean]
    if not (setting.clean and setting.clean in row and attacks and record.attackers):
        return Bisection()
    clean = board.mean(board.all_seeds(defense, setting.clean), setting.headline.name)
    if clean is None or not isfinite(clean):
        return Bisection()
    rungs = sorted({record.attackers, *(count_of(share, record.clients) for share in LADDER)} - {0})
    low, place, high = -1, rungs.index(record.attackers), len(rungs)
    blows: dict[int, Blow] = {}
    at_home = None
    while high - low > 1:
        keys = {attack: board.all_seeds(defense, attack, rungs[place]) for attack in attacks}
        if wanted := board.missing(key for each in keys.values() for key in each):
            return Bisection(wanted, at_home)
        blows[place] = blow = _worst(board, keys, clean)
        if not at_home:
            at_home = blow
            attacks = [a for a in attacks if a == blow.attack or a in setting.searches(goal=False)]
        low, high = (low, place) if blow.breaks else (place, high)
        place = (low + high) // 2
    return Bisection([], at_home, blows.get(high), blows.get(low))


def _worst(board: Board, keys: dict[str, list[CellKey]], clean: float) -> Blow:
    """A defence that raises an error, or cannot run, does not hold."""
    score = board.setting.headline
    means = {attack: board.mean(each, score.name) for attack, each in keys.items()}
    harms = {a: score.sign * (clean - mean) for a, mean in means.items() if mean is not None}
    attack = max(harms, key=harms.__getitem__, default=next(iter(keys)))
    harm, most = harms.get(attack), BROKEN * (1 if score.is_share else abs(clean))
    if harm is None or harm < most:
        cells = board.record.cells
        failed = (key for each in keys.values() for key in each if cells[key].status == "failed")
        if key := next(failed, None):
            attack, harm = key.attack, None
    return Blow(keys[attack][0].attackers, attack, keys[attack], harm, harm is None or harm >= most)
