"""What is known of one setting, whether it was recorded or has been run here, and its ranks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import isfinite
from statistics import fmean

from flray.config.privacy import private_under
from flray.config.tuning import Range, TunedValues, described
from flray.labels import value_label
from flray.leaderboard.record import CellKey, SettingRecord
from flray.leaderboard.setting import Setting
from flray.report.layout import Facet, arrange
from flray.report.records import CellRecord, History
from flray.report.shortfall import far_better
from flray.report.standings import Standing, standings
from flray.tasks.scores import SUCCESS_RATE


@dataclass
class Board:
    setting: Setting
    record: SettingRecord

    def keys(
        self, defense: str, attack: str, seeds: int = 0, attackers: int | None = None
    ) -> list[CellKey]:
        """A pairing's cells: by default of the first seeds, and with the setting's attackers."""
        count = self.record.attackers if attackers is None else attackers
        wanted = self.setting.seeds[: seeds or self.setting.looks[0]]
        return [CellKey(defense, attack, count, seed) for seed in wanted]

    def first_keys(self, defenses: Iterable[str]) -> list[CellKey]:
        variants = self.setting.variants
        return [key for each in defenses for a in variants[each] for key in self.keys(each, a)]

    def missing(self, keys: Iterable[CellKey]) -> list[CellKey]:
        return [key for key in dict.fromkeys(keys) if key not in self.record.cells]

    def values(self, keys: Iterable[CellKey], score: str) -> list[float]:
        """The score of each of these cells, or nothing unless all of them have it."""
        found = [self.record.cells.get(key) for key in keys]
        values = [each.scores[score] for each in found if each and score in each.scores]
        return values if len(values) == len(found) else []

    def mean(self, keys: Iterable[CellKey], score: str) -> float | None:
        return fmean(values) if (values := self.values(keys, score)) else None

    def unattacked(self, defense: str) -> float | None:
        """Its headline score without attack, unless it has none that is finite."""
        mean = self._clean_mean(defense)
        return mean if mean is not None and isfinite(mean) else None

    def far_better_unattacked(self, defense: str) -> str | None:
        """The best defence without attack, if this one falls clearly short of it.

        A model that hardly learns has little for an attack to take, and learns no backdoor.
        """
        means = {d: m for d in self.setting.variants if (m := self._clean_mean(d)) is not None}
        return far_better(means, defense, self.setting.headline)

    def _clean_mean(self, defense: str) -> float | None:
        keys = self.all_seeds(defense, self.setting.clean or "")
        return self.mean(keys, self.setting.headline.name)

    def by_headline(self) -> list[Standing]:
        return standings(self.facet())

    def by_backdoor(self) -> list[Standing]:
        """Without the defences that fail with no attack."""
        return [each for each in standings(self.facet(), SUCCESS_RATE) if not each.is_hollow]

    def choice(self, defense: str, attack: str) -> TunedValues:
        """The tuned values of a pairing."""
        ranges = self.setting.variants[defense][attack].tuned
        return {each: self.record.tuned[defense][name_of(each, attack)] for each in ranges}

    def ranked_keys(self) -> Iterator[CellKey]:
        """The cells behind the ranks."""
        for defense, row in self.setting.variants.items():
            for keys in (self.all_seeds(defense, attack) for attack in row):
                yield from () if self.missing(keys) else keys

    def all_seeds(self, defense: str, attack: str, attackers: int | None = None) -> list[CellKey]:
        """A pairing's cells up to its last complete look, or else those of the first seeds."""
        looks = [self.keys(defense, attack, seeds, attackers) for seeds in self.setting.looks]
        return next((keys for keys in looks[::-1] if not self.missing(keys)), looks[0])

    def facet(self) -> Facet:
        """The results as a report arranges them, so that both give the same ranks."""
        runs = list(map(self.cell_record, self.ranked_keys()))
        axes = ["attack", "defense", "seed"]
        history = History(
            name="", axes=axes, runs=runs, started=0, run_id="", looks=self.setting.looks
        )
        return arrange(history)[0]

    def cell_record(self, key: CellKey) -> CellRecord:
        variant, outcome = self.setting.variants[key.defense][key.attack], self.record.cells[key]
        config = variant.config
        cell = variant.coordinates | ({"seed": key.seed} if "seed" in variant.coordinates else {})
        return CellRecord(
            labels={axis: value_label(value) for axis, value in cell.items()},
            cell=cell,
            attack=config.attack.title,
            defense=config.defense.title,
            names={"attack": key.attack, "defense": key.defense},
            seed=key.seed,
            rounds=config.rounds,
            scorecard=config.task.scorecard,
            goals={SUCCESS_RATE.name: config.attack.spec()} if config.attack.has_goal else {},
            tuned=tuple(described(self.choice(key.defense, key.attack))),
            private=private_under(config),
            status=outcome.status,
            reason=outcome.reason,
            flags=tuple(outcome.flags),
            finding=outcome.finding,
            doubts=tuple(outcome.doubts),
            summary=outcome.scores,
            experiment=self.setting.job.name,
        )


def name_of(tuned: Range, attack: str) -> str:
    """A defence has one value for all attacks, and each attack its own."""
    return f"{tuned.key} of {attack}" if tuned.is_the_attackers else tuned.key
