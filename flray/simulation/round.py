"""One round of federated training."""

from dataclasses import replace
from functools import partial

from flray.adversary.curious import is_curious
from flray.attacks.threat import attacking
from flray.component import with_state
from flray.evaluation.scoring import evaluate
from flray.randomness import stream
from flray.server.decision import decide
from flray.server.optimize import keep_client_states, optimize
from flray.simulation import saved_updates
from flray.simulation.federation import Federation
from flray.simulation.round_metrics import Record, record_round
from flray.state.base import State


def run_round(federation: Federation, state: State) -> tuple[State, Record]:
    """The state after the next round, and what happened in it. The old state is used up."""
    setup, clients, server = federation.setup, federation.clients, federation.server
    config, phase = setup.config, federation.watch.phase
    state = replace(state, round=state.round + 1)

    with with_state(config.attack, state.attack):
        cohort = federation.population.cohort(state.round, config.attacks_in(state.round))
        cohort = cohort._replace(attackers=attacking(config.attack, cohort.attackers, state.round))
    with phase("train"):
        sent, state = clients.train(state, cohort)
    if cohort.attackers.keys() & sent.outcomes.keys():
        with phase("attack"):
            sent, state = clients.craft(state, cohort, sent)

    with phase("aggregate"):
        updates, rng = federation.receive(sent), stream(config.seed, "defense", state.round)
        saved = None
        if state.round in config.tracking.save_updates:
            with phase("record"):
                saved = saved_updates.as_file(server, state, cohort.attackers, sent, updates)
        decision = decide(server, state, updates, rng, federation.noise(state.round))
        keep_client_states(config, state, sent, decision)
        change, state = optimize(setup, server, state, updates, decision)
        with with_state(config.attack, state.attack):
            config.attack.observe(change.parameters)

    record = record_round(federation, state, cohort, sent, updates, decision, change)
    record.saved_updates = saved
    if is_curious(config, state.round):
        with phase("invert"):
            record.add_leaks(clients.invert(state.round, cohort, sent, updates))
    if state.round % config.evaluation.every == 0 or state.round == config.rounds:
        with phase("evaluate"):
            tally = partial(clients.evaluate, state)
            record.add_scores(*evaluate(setup, tally, holdout_was_read=bool(state.holdout)))
    return state, record
