"""The few sentences that open a report: what does best, under which attack, and how surely."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isfinite

from flray.report import readings
from flray.report.estimates import SEEDS_FOR_AN_INTERVAL, in_a_sentence, number
from flray.report.layout import Group, is_a_choice
from flray.report.records import History
from flray.report.significance import p_at_most
from flray.report.standings import Order, Standing, best_first
from flray.tasks.scores import SUCCESS_RATE, Score
from flray.wording import counted, listed

MOST_NAMED = 4
NO_ATTACK = "Nobody attacked, so this says nothing about robustness."


def answer(orders: Sequence[Order]) -> list[str]:
    """The sentences for these facets. The first can stand alone."""
    contests, is_attacked = list(map(_Contest, orders)), any(o.facet.is_attacked for o in orders)
    if not any(contest.scored for contest in contests):
        return [f"No cell{' under attack' * is_attacked} has a result, so there is no answer."]
    said = list(contests[0].sentences() if len(contests) == 1 else _of_several(contests))
    return said + [NO_ATTACK] * (not is_attacked)


def gaps(history: History) -> list[str]:
    """A sentence on the cells that may still change the answer, if there are any."""
    counts = Counter(run.status for run in history.runs)
    parts = [f"{counts[word]} {word}" for word in ("failed", "unfinished") if counts[word]]
    total = counted(len(history.runs), "cell")
    sentence = (
        f"This grid is incomplete: {' and '.join(parts)} of {total}. Only finished ones count."
    )
    return [sentence] * bool(parts)


class _Contest:
    """One facet's contenders, the best first. Without rivals, its worst case is the answer."""

    def __init__(self, order: Order) -> None:
        self.order, self.facet = order, (facet := order.facet)
        attacked = [group for group in facet.groups if group.is_attacked]
        self.scores = [facet.headline, SUCCESS_RATE]
        if attacked and all(group.is_targeted for group in attacked):
            self.scores.reverse()  # a backdoor leaves the headline score alone
        has_one_attack = len({group.labels["attack"] for group in facet.groups}) == 1
        are_rows_chosen = is_a_choice(facet.row_axis, facet.case_keys)
        has_rival_rows = len(facet.columns) == 1 and has_one_attack and are_rows_chosen
        self.is_by_group = not attacked or has_rival_rows
        self.tables = {score: self._table(score) for score in self.scores}
        table = self.tables[self.scores[0]]
        self.scored = [each for each in table if each.worst.group]
        self.rivals = [each for each in table if each.is_comparable]
        self.has_rivals = len(table) > 1 and (self.is_by_group or facet.has_rivals)
        self.lacking = [self.name(each) for each in table if not each.is_comparable]
        self.is_compared = self.has_rivals and len(self.rivals) > 1

    def _table(self, score: Score) -> list[Standing]:
        if self.is_by_group:
            groups = {self._place(g) or g.labels["defense"]: g for g in self.facet.groups}
            return best_first(self.facet, groups, score)
        return self.order.by_backdoor if score == SUCCESS_RATE else self.order.by_headline

    @property
    def level(self) -> list[Standing]:
        """The first, and those whose scores read the same."""
        shown = [number(each.score.sign * each.merit, each.score) for each in self.rivals]
        return [each for each, text in zip(self.rivals, shown, strict=True) if text == shown[0]]

    @property
    def unbeaten(self) -> list[Standing]:
        return [each for each in self.rivals[1:] if not self.rivals[0].beats(each)]

    @property
    def seeds(self) -> int:
        return min(len(each.by_seed) for each in self.rivals)

    @property
    def is_sure(self) -> bool:
        return self.is_compared and self.seeds >= SEEDS_FOR_AN_INTERVAL and not self.unbeaten

    def sentences(self) -> Iterator[str]:
        if self.is_compared:
            subject = self.rivals[0]
            yield from self._comparison()
        else:
            subject = _worst(self.rivals if self.has_rivals and self.rivals else self.scored)
            seeds, few = len(subject.by_seed), ", too few for an interval"
            yield f"For {self.name(subject)}, the {self.result(subject)}."
            yield (
                f"That rests on {counted(seeds, 'seed')}{few * (seeds < SEEDS_FOR_AN_INTERVAL)}, "
                "and there is no rival to compare it with."
            )
        yield from self._other_score(self.name(subject))
        if self.lacking and self.has_rivals:
            yield f"Not ranked, for lack of results: {listed(self.lacking, 'and', MOST_NAMED)}."

    def _comparison(self) -> Iterator[str]:
        best, second = self.rivals[:2]
        name, result = self.name(best), self.result(best)
        if self.is_sure:
            yield f"{name} does best{self._limit(name)}: its {result}."
            yield self._lead(best, second)
        elif self.seeds >= SEEDS_FOR_AN_INTERVAL:
            others = listed(list(map(self.name, self.unbeaten)), "or", MOST_NAMED)
            seeds = min(len(each.by_seed) for each in (best, *self.unbeaten))
            yield f"None is clearly best: the first is {name}, whose {result}."
            yield f"Paired tests over {seeds} seeds cannot tell it from {others}."
        elif len(self.level) > 1:
            names = listed(list(map(self.name, self.level)), "and", MOST_NAMED)
            yield f"{names} are level: for {name}, the {result}."
            yield _too_few(self.seeds)
        else:
            yield f"{name} is ahead: its {result}."
            yield f"The next is {self.name(second)}, with {_value(second)}. {_too_few(self.seeds)}"

    def _limit(self, name: str) -> str:
        """A defence that ruins the model also stops a backdoor, and the other way round."""
        first, other = self.scores
        table = [each for each in self.tables[other] if each.is_comparable]
        if any(rival.beats(own) for own in table if self.name(own) == name for rival in table):
            return f" on {_named(first)}, but not on {_named(other)}"
        return ""

    def _lead(self, best: Standing, second: Standing) -> str:
        score, others = best.score, "every ranked rival" if self.rivals[2:] else "that rival"
        test = best.beside(second) if score.sign > 0 else second.beside(best)
        if not test or not isfinite(test.difference.mean):
            return "No rival has a finite score."
        lead = test.difference.text(score, is_difference=True) + " points" * score.is_share
        highest = max(each for each in best.adjusted_p.values() if each is not None)
        return (
            f"It leads {self.name(second)} by {lead} over {test.difference.seeds} seeds, and "
            f"paired tests put it ahead of {others} ({p_at_most(highest)})."
        )

    def _other_score(self, name: str) -> Iterator[str]:
        """Its backdoor beside its headline score, or the other way round."""
        table = [each for each in self.tables[self.scores[1]] if each.worst.group]
        if alike := [each for each in table if self.name(each) == name]:
            own, best = _worst(alike), table[0]
            is_passed = self.is_compared and best.is_comparable and best.merit > own.merit
            rival = f", against {_value(best)} for {self.name(best)}" * is_passed
            yield f"Its {self.result(own)}{rival}."

    def name(self, standing: Standing) -> str:
        if self.is_by_group:
            return standing.defense
        if self.has_rivals or not standing.worst.group:
            return _label(self.facet.column_axis, standing.defense)
        return standing.worst.group.labels["defense"]

    def result(self, standing: Standing, setting: str = "") -> str:
        """Such as `worst-case accuracy is 81.7 ± 2.1% under auto (95.4% without attack)`."""
        group, score, facet = standing.worst.group, standing.score, self.facet
        assert group
        rivals_axis = facet.column_axis * self.has_rivals
        own = "" if self.is_by_group else self._place(group, "attack", "defense", rivals_axis)
        place = ", ".join(filter(None, (own, setting)))
        is_worst = bool(setting) or not self.is_by_group
        text = f"{'worst-case ' * is_worst}{_named(score)} is {_value(standing)}"
        text += f" under {group.labels['attack']}" * group.is_attacked + f" at {place}" * bool(
            place
        )
        notes = list(standing.worst.reading.notes)
        clean = group.baseline and readings.headline(group.baseline).estimate
        if clean and score == facet.headline:
            notes.insert(0, f"{in_a_sentence(clean.mean, score)} without attack")
        return text + f" ({', '.join(notes)})" * bool(notes)

    def _place(self, group: Group, *but: str) -> str:
        """What sets the group apart in its facet."""
        facet = self.facet
        sizes = {facet.column_axis: len(facet.columns), facet.row_axis: len(facet.rows)}
        axes = [axis for axis, size in sizes.items() if size > 1 and axis not in but]
        return " with ".join(_label(axis, group.labels[axis]) for axis in axes)


def _of_several(contests: list[_Contest]) -> Iterator[str]:
    """Who is ahead most often, and that one's worst results in any facet."""
    compared, total = [each for each in contests if each.is_compared], len(contests)
    won = [each for each in compared if len(each.level) == 1 or each.is_sure]
    wins = Counter(each.name(each.rivals[0]) for each in won).most_common()
    leader = wins[0][0] if wins else None
    if leader:
        share = f"all {total}" if wins[0][1] == total else f"{wins[0][1]} of the {total}"
        others = listed([f"{name} in {count}" for name, count in wins[1:]], "and", MOST_NAMED)
        yield f"{leader} is ahead in {share} settings{f', {others}' * bool(others)}."
        own = [each for each in won if each.name(each.rivals[0]) == leader]
        if (seeds := max(each.seeds for each in own)) < SEEDS_FOR_AN_INTERVAL:
            yield _too_few(seeds)
        else:
            sure = sum(each.is_sure and not each.lacking for each in own) or "none"
            yield f"Paired tests put {leader} ahead of every rival in {sure} of them."
        if unranked := sum(leader not in map(each.name, each.rivals) for each in contests):
            yield f"It lacks results in {unranked} of the {total}, where it may do worse."
    elif compared:
        yield f"None is ahead in any of the {total} settings."
    for score in dict.fromkeys(score for each in contests for score in each.scores):
        results = [
            (standing, each)
            for each in contests
            for standing in each.tables.get(score, ())
            if standing.worst.group and leader in (None, each.name(standing))
        ]
        if results:
            worst, contest = min(results, key=lambda pair: pair[0].merit)
            start = "Its" if leader else f"For {contest.name(worst)}, the"
            yield f"{start} {contest.result(worst, contest.facet.title)}."
    if not compared:
        seeds = min(len(standing.by_seed) for each in contests for standing in each.scored)
        yield f"That rests on {counted(seeds, 'seed')}, and there is no rival to compare it with."


def _worst(table: list[Standing]) -> Standing:
    return min(table, key=lambda each: each.merit)


def _named(score: Score) -> str:
    return "backdoor success" if score == SUCCESS_RATE else score.in_a_sentence


def _value(standing: Standing) -> str:
    found = standing.worst.reading.estimate
    assert found
    return found.text(standing.score) + "%" * standing.score.is_share


def _too_few(seeds: int) -> str:
    needed = SEEDS_FOR_AN_INTERVAL
    return f"That rests on {counted(seeds, 'seed')} and may be chance: a test takes {needed}."


def _label(axis: str, label: str) -> str:
    return label if axis in ("attack", "defense") else f"{axis}={label}"
