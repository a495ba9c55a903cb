"""A plugin remembers in `self.state`, or is refused."""

import numpy as np
import pytest
import torch

import flray
from flray.errors import CellError
from flray.models.network import CPU
from flray.state import checkpoint
from flray.state.memory import copy_to
from tests.local import simulate

RULE = """\
import collections, functools, itertools, logging
import numpy as np, torch
from typing import ClassVar
import flray
{top}

class Mine(flray.Rule):
    {member}

    def aggregate(self, updates, context, given={{}}):
        value = float(updates.sum())
        {body}
        return updates.mean(dim=0)
"""
# What the error names: the code above the class, in it, and in its method.
MEMORIES = {
    "_trust": ("", "_trust: dict = {}", "self._trust[context.round] = value"),
    "_first": ("", "", "self._first = getattr(self, '_first', value)"),
    "trust": ("", "trust: dict = {}", "self.trust[0] = value"),
    "shared": ("", "shared: ClassVar[set] = set()", "self.shared.add(value)"),
    "TRUST": ("TRUST = torch.zeros(2)", "", "TRUST.add_(value)"),
    "ARRAY": ("ARRAY = np.zeros(2)", "", "ARRAY[1] = value"),
    "COUNT": ("COUNT = 0", "", "global COUNT; COUNT += 1"),
    "UNSET": ("", "", "global UNSET; UNSET = value"),
    "PAST": ("PAST = []", "", "PAST.append(value); value = sum(PAST)"),
    "LAST": ("LAST = collections.deque(maxlen=1)", "", "LAST.appendleft(updates)"),
    "TICKS": ("TICKS = itertools.count()", "", "next(TICKS)"),
    "ENDLESS": ("ENDLESS = (n for n in range(99))", "", "next(ENDLESS)"),
    "RNG": ("RNG = np.random.default_rng(0)", "", "RNG.random()"),
    "BOX": ("class Box: __slots__ = ['held']\nBOX = Box()", "", "BOX.held = value"),
    "NET": ("NET = torch.nn.BatchNorm1d(2)", "", "NET(updates[:, :2])"),
    "aggregate": ("", "", "given[0] = value"),
    "helper": ("def helper(): pass", "", "helper.last = value"),
    "kept": ("keep = (lambda kept: lambda v: kept.update({0: v}))({})", "", "keep(value)"),
    "own": ("", "@functools.cached_property\n    def own(self): return {}", "self.own[0] = value"),
    "held()": ("@functools.cache\ndef held(n): return {}", "", "held(1)[0] = value"),
    "few()": ("@functools.lru_cache\ndef few(n): return {}", "", "few(1)[0] = few(2)[0] = value"),
    "GRAD": ("GRAD = torch.ones(1, requires_grad=True)", "", "GRAD.sum().backward()"),
    "MEAN": ("class M(dict): append = dict.setdefault\nMEAN = M()", "", "MEAN.append(value)"),
    "HELD": ("import space.deep", "", "space.deep.HELD[0] = value"),
    "THERE": ("import beside", "", "beside.THERE[0] = value"),
    "beside": ("", "", "import beside; beside.THERE[0] = value"),
}
HARMLESS = [
    ("@functools.cache\ndef table(n): return torch.ones(n)", "", "table(context.round).sum()"),
    ("@functools.lru_cache(1)\ndef table(n): return [n]", "", "table(context.round)"),
    ("", "@functools.cached_property\n    def table(self): return [1, 2]", "self.table"),
    ("from random import shuffle\nfrom scipy.stats import norm", "", "shuffle([1, norm.rvs()])"),
    ("class Own(torch.optim.SGD):\n    def step(self): pass", "", "Own([torch.ones(1)]).step()"),
    ("@functools.singledispatch\ndef twice(x): return 2 * x", "", "twice(value)"),
    ("import enum\nKind = enum.Flag('Kind', 'A B')", "", "Kind.A | Kind.B"),
    ("", "", "self.state['a'], self.state['b'] = updates[0], updates[0].detach()"),
    ("SEEN = []", "", "SEEN.append(updates)"),
    ("LOG = logging.getLogger('mine')", "", "LOG.debug('%s', value)"),
    ("NET = torch.nn.Linear(2, 2)", "_scale: float = 2.0", "NET(updates[:, :2]) * self._scale"),
    ("", "", "self.state[context.round] = value"),
    ("", "", "self.state['a'] = self.state['b'] = updates[0].clone()"),
    ("", "", "self.state['layers'] = [updates[:, at] for at in context.layers.values()]"),
]


def rule_in(folder, top, member, body):
    (folder / "beside.py").write_text("THERE = {}")
    (folder / "space").mkdir(exist_ok=True)
    (folder / "space" / "deep.py").write_text("HELD = {}")
    (folder / "mine.py").write_text(RULE.format(top=top, member=member, body=body))
    return f"{folder}/mine.py:Mine"


@pytest.mark.parametrize("place", MEMORIES)
def test_a_memory_outside_the_state_is_refused_by_name(tmp_path, place):
    rule = rule_in(tmp_path, *MEMORIES[place])
    for _ in range(2):  # the second cell finds what the first has left in the module
        with pytest.raises(CellError, match="Keep it in `self.state`") as refusal:
            simulate(defense=rule)
        assert f"Mine keeps a memory in `{place}`" in str(refusal.value)


@pytest.mark.parametrize("code", HARMLESS, ids=lambda code: code[2][:30])
def test_caches_logs_and_constants_are_no_memory(tmp_path, code):
    attacked = {"attack": "adaptive", "clients": {"count": 6, "attackers": 1}, "rounds": 2}
    plain = simulate(defense=rule_in(tmp_path, "", "", ""), **attacked)
    assert simulate(defense=rule_in(tmp_path, *code), **attacked).sha == plain.sha


def test_an_installed_plugin_is_watched_too(tmp_path, monkeypatch):
    (tmp_path / "installed_rule.py").write_text(
        RULE.format(top="M = {}", member="", body="M[0] = 1")
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("flray.plugins.files.is_users", lambda path: False)
    with pytest.raises(CellError, match="keeps a memory in `M`"):
        simulate(defense="installed_rule:Mine")


class CountsInPrivate(flray.Attack):
    _calls: int = 0

    def poison_data(self, x, y, context):
        self._calls += 1
        return x, y


class WritesOnAWorker(flray.Attack):
    def poison_data(self, x, y, context):
        self.state["rounds"] = context.round
        return x, y


class ForgetsItsUpdates(flray.ClientAlgorithm):
    def train(self, context):
        self.state[context.client] = update = context.fit()
        return update


class Decays(flray.Schedule):
    def scale(self, round, rounds):
        self.state["scale"] = self.state.get("scale", 1) / 2
        return self.state["scale"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"attack": CountsInPrivate}, "memory in `_calls`"),
        ({"attack": WritesOnAWorker}, "Write to `context.state` there"),
        ({"algorithm": ForgetsItsUpdates}, "Write to `context.state` there"),
        ({"training": {"schedule": Decays}}, "Decays keeps a memory"),
    ],
)
def test_what_other_kinds_of_plugin_would_forget_is_refused(values, message):
    with pytest.raises(CellError, match=message):
        simulate(clients={"count": 6, "attackers": 1}, **values)


COPIES = [lambda state: checkpoint.loads(checkpoint.dumps(state)), lambda s: copy_to(s, CPU)]


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("whole", [torch.zeros(2, 3), np.zeros((2, 3))])
def test_views_of_one_memory_are_refused_unless_they_do_not_overlap(copy, whole):
    for views in ([whole, whole[1]], [whole[:, 1], whole[0]], [whole, np.asarray(whole)[1:]]):
        with pytest.raises(CellError, match="share memory"):
            copy({"views": views})
    assert len(copy({"views": [whole[:, 0], whole[:, 1], whole[1, 2:]]})["views"]) == 3


@pytest.mark.parametrize("copy", COPIES)
def test_one_object_in_two_places_stays_one(copy):
    tensor, listed = torch.zeros(2), [1]
    state = copy({"a": tensor, "b": (tensor, listed), "c": {"d": listed}, "e": [1]})
    state["a"] += 1
    state["c"]["d"].append(2)
    assert (state["b"][0].tolist(), state["b"][1], state["e"]) == ([1, 1], [1, 2], [1])
