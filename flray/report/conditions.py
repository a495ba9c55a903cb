"""What was run, in a few lines, from the settings that the runs have stored."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from flray.report.layout import NO_ATTACK
from flray.report.records import CellRecord, History
from flray.wording import listed

StoredSettings = Mapping[str, str]

KNEW = " was allowed to know "
LONGEST_VALUE = 40
UNSET = ("none", "false", "[]")
IF_SET = {
    "algorithm": ("Algorithm", "local_sgd"),
    "clients.speed": ("Speeds", "none"),
    "server.deadline": ("Deadline", "none"),
    "selection": ("Selection", "uniform"),
    "compression": ("Compression", "none"),
    "privacy": ("Differential privacy", "none"),
    "task": ("Task", "classification"),
}
"""Their headings, and the usual values, which go unsaid."""


def conditions(history: History) -> dict[str, str]:
    """A text for each heading. What no cell has stored yet is left out."""
    runs = history.runs
    stored = list({run.kind: run.settings for run in runs if run.settings}.values())
    attacked = {run.kind: run.settings for run in runs if run.settings and run.attack != NO_ATTACK}
    found = {
        "Data": _component(stored, "data", only=("path",)),
        "Split": _component(stored, "partition"),
        "Model": _component(stored, "model", only=("id", "hidden")),
        "Clients": _either(map(_clients, stored)),
        "Attackers": _either(map(_attackers, attacked.values())),
        "Rounds": _either(str(run.rounds) for run in runs),
        "Protocol": _component([{"protocol": "rounds", **each} for each in stored], "protocol"),
        "Encryption": _component(stored, "encryption", only=()),
    }
    if all(run.attack == NO_ATTACK for run in runs):
        found["Attackers"] = "none"
    for key, (heading, usual) in IF_SET.items():
        if any(each.get(key, usual) != usual for each in stored):
            found[heading] = _component(stored, key)
    starts = [each.get("init", "none") != "none" for each in stored]
    if any(starts):
        found["First weights"] = _either("a stored model" if s else "random" for s in starts)
    for role, heading in (("attack", "Attack"), ("defense", "Defence")):
        if len(names := {run.shown(role) for run in runs}) == 1 and names != {NO_ATTACK}:
            found[heading] = names.pop()
    found["Seeds"] = _either(sorted(map(str, _seeds(runs)), key=int))
    found["Scored"] = _either(run.scored for run in runs if run.scored)
    return {heading: text for heading, text in found.items() if text}


def knowledge(history: History) -> list[tuple[str, str]]:
    """The attacks as the tables name them, together where they were allowed to know the same."""
    alike: dict[str, dict[str, None]] = defaultdict(dict)
    for run in (run for run in history.runs if run.knowledge):
        # A mix has a sentence for each of its parts.
        is_one = run.knowledge.count(KNEW) == 1
        text = run.knowledge.partition(KNEW)[2] if is_one else run.knowledge
        alike[text][run.labels.get("attack", run.shown("attack"))] = None
    told = [(name, text) for text, names in alike.items() for name in names]
    if len({name for name, _ in told}) < len(told):  # it depends on a further axis
        return _by_every_label(history.runs)
    return [(", ".join(names), text) for text, names in alike.items()]


def _by_every_label(runs: Sequence[CellRecord]) -> list[tuple[str, str]]:
    found: dict[tuple[str, str], None] = {}
    for run in (run for run in runs if run.knowledge):
        own = (f"{a}={v}" for a, v in run.labels.items() if a.startswith(("attack.", "case")))
        found[" ".join([run.labels.get("attack", run.shown("attack")), *own]), run.knowledge] = None
    return list(found)


def _component(
    stored: Sequence[StoredSettings], key: str, only: Sequence[str] | None = None
) -> str:
    """Such as `iid or dirichlet (alpha 0.1 or 1)`."""
    by_name = defaultdict(list)
    for each in (each for each in stored if key in each):
        by_name[each[key]].append(each)
    texts = []
    for name, alike in by_name.items():
        own = (k.partition(".") for each in alike for k in each if k.startswith(f"{key}."))
        parameters = dict.fromkeys(p for _, _, p in own if only is None or p in only)
        values = {p: _values(alike, f"{key}.{p}") for p in parameters if p != "code"}
        told = ", ".join(f"{parameter} {text}" for parameter, text in values.items() if text)
        texts.append(name + f" ({told})" * bool(told and name != "none"))
    return _either(texts)


def _values(stored: Sequence[StoredSettings], key: str) -> str:
    """Leaves out what is not set, a long list, and a path inside a list."""
    values = dict.fromkeys(each.get(key, UNSET[0]) for each in stored)
    if all(value in UNSET for value in values):
        return ""
    return _either(v for v in values if len(v) <= LONGEST_VALUE and not re.search(r"(?<!\w)/", v))


def _clients(settings: StoredSettings) -> str:
    sampled = settings["clients.per_round"]
    return settings["clients.count"] + f" ({sampled} a round)" * (sampled not in ("all", "none"))


def _attackers(settings: StoredSettings) -> str:
    clients, given = int(settings["clients.count"]), settings.get("clients.attackers", "none")
    if given.startswith("["):
        count = len(given.split(", ")) if given != "[]" else 0
    else:
        count = (
            int(given) if given != "none" else round(float(settings["clients.malicious"]) * clients)
        )
    fixed = settings.get("clients.malicious_per_round", "none")
    return f"{count} ({100 * count / clients:.3g}%{f', {fixed} a round' * (fixed != 'none')})"


def _seeds(runs: Sequence[CellRecord]) -> set[int]:
    seeds = defaultdict(set)
    for run in runs:
        seeds[run.kind].add(run.seed)
    return set(map(len, seeds.values()))


def _either(texts: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(texts)), "or", most=6)
