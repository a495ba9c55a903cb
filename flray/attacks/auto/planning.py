"""Chooses the plan that the attackers follow until they search again."""

from dataclasses import replace
from typing import NamedTuple

from flray.arithmetic import kernels
from flray.attacks.auto.lookahead import Plan, Rollout, StandIns, ambush, heat
from flray.attacks.auto.moves import Move
from flray.attacks.auto.screening import Screened, Screening
from flray.attacks.auto.strength import FAINTEST, LADDER

FINALISTS = 3
RESTRAINTS = (3, 10)
SHORT = 24  # rounds of a final heat that has room for one more plan
FOR_A_MEMORY = 24  # rounds, in which a detector would come to its verdict


class Choice(NamedTuple):
    plan: Plan
    gain: float = 0.0
    """How much more harm it is expected to do than the plan before it."""


def choose(
    screening: Screening, leaders: list[Screened], in_use: Plan | None, rounds_left: int
) -> Choice:
    """Successive halving among the screening's leaders, over more and more rounds."""
    scene, stand_ins = screening.scene, StandIns(screening.scene, screening.rng)
    if leaders[0].harm >= scene.aim.ruin or rounds_left == 1:
        return Choice(_plan(leaders[0]))
    first, second, final = (min(rounds, rounds_left) for rounds in scene.aim.heats)

    def started(plans: list[Plan]) -> list[Rollout]:
        return [Rollout(plan, scene, stand_ins) for plan in plans]

    finalists = {
        each.move: each for each in (*_steady(screening, leaders[0].move), *leaders[:FINALISTS])
    }
    plans, usual = (
        [*map(_plan, finalists.values())],
        started([in_use] if in_use and in_use.strength else []),
    )
    field = started([plan for plan in plans if not (usual and plan.move == usual[0].plan.move)])
    probes = (scene.own, scene.rows(scene.aim.leads[0], LADDER[4]))
    if remembers := any(scene.fork.step(rows).remembers for rows in probes):
        field += heat(started(_persistent(screening)), first)[:1]
        field += started(_restrained(plans[0]))
        final = max(final, min(FOR_A_MEMORY, rounds_left))
    field = heat(field, second)[: 1 + (remembers or second < final <= SHORT)]
    if remembers and not scene.aim.wants_any_length:  # its worth shows only at the verdict
        field += started(_restrained(plans[0])[-2:-1])
    if scene.fork.standing is not None:  # a ban costs little in the first few rounds
        discreet = (screening.refined(move.but(discreet=True)) for move in finalists)
        field += heat(started([*map(_plan, discreet)]), second)[:1]
    played = [each.plan.move for each in usual + field]
    field += started([_plan(each) for each in _slow(screening) if each.move not in played])
    winner, *_ = heat(usual + field, final)
    plan, harm = winner.plan, winner.harm
    strikes = [lead.but(**screening.disguise) for lead in scene.aim.leads]
    for origin in ("mean", "own") if remembers and scene.aim.wants_any_length else ():
        if harm < scene.aim.ruin:
            waiting, later = ambush(scene, stand_ins, Move(origin=origin), strikes, rounds_left)
            plan, harm = (waiting, later) if later > harm else (plan, harm)
    return Choice(plan, harm - usual[0].harm if usual else 0.0)


def _plan(screened: Screened) -> Plan:
    move, strength, _, is_at_an_edge = screened
    return Plan(move, strength, is_fitted=strength > 0, is_at_an_edge=is_at_an_edge)


def _steady(screening: Screening, leader: Move) -> list[Screened]:
    """Each of the aim's steady pushes, in the most harmful of a few forms."""
    found, far = [], screening.disguise | screening.farthest_roles()
    for push in screening.scene.aim.steady:
        as_leader = leader.but(direction=push.direction, form=push.form)
        forms = push.but(**screening.disguise), push.but(**far), as_leader
        found.append(max(map(screening.refined, dict.fromkeys(forms)), key=screening.merit))
    return found


def _slow(screening: Screening) -> list[Screened]:
    """The form of the slow push that gets farthest along the plain one."""
    scene, moves = screening.scene, screening.scene.aim.slow

    def progress(each: Screened) -> float:
        update = scene.fork.simulate(scene.rows(*each[:2]), scene.claims(each.move)).update
        found = float(kernels.dots(update[None], scene.push(moves[0]))) / scene.length
        return found - FAINTEST / 4 * len(each.move.choices())

    forms = [screening.refined(each.but(**screening.disguise)) for each in moves]
    return sorted(forms, key=progress)[-1:]


def _persistent(screening: Screening) -> list[Plan]:
    """Blows that are turned away at first, but may get into what the defence remembers."""
    scene, kept = screening.scene, Move(direction="kept").but(**screening.disguise)
    roles = [each for each in screening.options["roles"] if each != "rescale"]
    plans = [Plan(kept.but(roles=each), LADDER[4], is_fitted=False) for each in roles]
    plans.append(replace(plans[0], rests=(scene.round + 1) % 2))
    return plans if scene.aim.wants_any_length else []


def _restrained(plan: Plan) -> list[Plan]:
    """Forms of a plan that a defence with a memory is slower to notice."""
    weaker = [
        replace(plan, strength=min(plan.strength, LADDER[2]) / factor, is_fitted=False)
        for factor in RESTRAINTS
    ]
    disguised = plan.move.but(origin="own")
    return [
        replace(plan, move=disguised),
        replace(plan, move=plan.move.but(roles="in_turn")),
        replace(plan, rests=0),
        *weaker,
        replace(weaker[0], move=disguised),
    ]
