"""Speeds, deadlines and buffered rounds in simulated time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import flray
from flray.cell.clock import speeds_of
from flray.cell.cohort import Population
from flray.config.job import load_job
from flray.errors import CellError, InputError
from flray.grid.cells import prepare
from flray.grid.shared_prefix import shared_prefixes
from flray.tracking.summary import summarize
from tests.local import SMALL, pretending, setup_of, simulate, simulation_of

ONE_STEP = {"lr": 0.1, "steps": 1}
UNEVEN = {"count": 12, "attackers": 3, "speed": "lognormal"}
BUFFERED = {"name": "buffered", "size": 5, "concurrency": 9}


class Takes(flray.Speed):
    seconds: list[float]

    def draw(self, clients, rng):
        return [1 / each for each in self.seconds]


def timed(seconds, size=None, clients=None, **values):
    """Clients that take these seconds each. With a `size`, all train at once under `buffered`."""
    clients = {"count": len(seconds), "speed": Takes(seconds=seconds)} | (clients or {})
    protocol = {"name": "buffered", "size": size} if size else "rounds"
    return {"clients": clients, "protocol": protocol, "training": ONE_STEP} | values


def ages(run):
    return [
        {row["client"]: row["staleness"] for row in record["clients"] if "staleness" in row}
        for record in run.records
    ]


@pytest.mark.parametrize(
    "values",
    [{}, {"attack": "alie", "defense": "median", "partition": "dirichlet"}, {"algorithm": "dsgd"}],
)
def test_a_buffer_of_all_clients_is_rounds(values):
    everyone = {"name": "buffered", "size": 6, "concurrency": 6}
    buffered = simulate(protocol=everyone, **values)
    assert buffered.sha == simulate(**values).sha
    assert buffered.last("staleness") == 0


@pytest.mark.parametrize("algorithm", ["ditto", "fedper"])
def test_personal_models_score_as_under_rounds(algorithm):
    everyone = {"name": "buffered", "size": 6}
    buffered = simulate(protocol=everyone, algorithm=algorithm, partition="dirichlet")
    assert buffered.series("loss") == simulate(algorithm=algorithm, partition="dirichlet").series(
        "loss"
    )


def test_alike_clients_that_fill_the_buffer_at_once_are_never_stale():
    run = simulate(protocol={"name": "buffered", "size": 3, "concurrency": 3}, training=ONE_STEP)
    assert (run.series("simulated_seconds"), run.last("staleness")) == ([1, 2, 3], 0)


def test_a_schedule_worked_by_hand():
    """Client 0 ends at 1, waits for the step at 2.5, and then ends at 3.5, 5 and 6.5."""
    run = simulate(**timed([1, 2.5, 4], size=2), rounds=4)
    assert run.series("simulated_seconds") == pytest.approx([2.5, 4, 5, 7.5])
    assert ages(run) == [{0: 0, 1: 0}, {0: 0, 2: 1}, {0: 0, 1: 1}, {0: 0, 1: 0}]
    assert run.series("staleness") == [0, 1 / 4, 2 / 6, 2 / 8]
    assert run.series("honest/staleness") == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize("defense", ["fedavg", "median"])
def test_it_follows_an_event_loop_that_trains_each_client_when_it_starts(defense):
    """One step on all of a client's rows, by autograd, so that no draw of batches matters."""
    values = {"model": "logistic", "training": {"lr": 0.5, "steps": 1, "batch_size": 400}}
    values |= {"clients": {"count": 7, "speed": "lognormal"}, "partition": "dirichlet"}
    values |= {"protocol": {"name": "buffered", "size": 3}, "rounds": 12, "defense": defense}
    run, setup = simulate(**values), setup_of(**values)
    network, (x, y) = setup.network(), setup.dataset.train(torch.device("cpu")).take(slice(None))
    speeds, model = speeds_of(setup.config), network.vector.clone()

    def begin(client, time, version):
        network.load(model)
        rows = torch.tensor(setup.split.of(client))
        loss = torch.nn.functional.cross_entropy(network.module(x[rows]), y[rows])
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, network.trainable)])
        return time + 1 / speeds[client], client, version, -0.5 * gradient

    events, times = [begin(client, 0, 0) for client in range(7)], []
    for version in range(12):
        events.sort(key=lambda event: event[0])
        buffer, events = events[:3], events[3:]
        rows = torch.stack([u / (1 + version - began) ** 0.5 for *_, began, u in buffer])
        counts = torch.tensor([float(setup.split.sizes[client]) for _, client, *_ in buffer])
        model += counts @ rows / counts.sum() if defense == "fedavg" else rows.median(0).values
        times.append(buffer[-1][0])
        events += [begin(client, times[-1], version + 1) for _, client, *_ in buffer]
    assert run.last("staleness") > 0.5
    assert run.series("simulated_seconds") == pytest.approx(times)
    np.testing.assert_allclose(run.model, model, atol=1e-5)


def test_so_many_clients_are_at_work_and_only_their_models_are_kept():
    simulation = simulation_of(setup_of(protocol=BUFFERED, clients=UNEVEN | {"count": 30}))
    state, seen = simulation.state, set()
    for _ in range(40):
        state, record = simulation.federation.play(state)
        turns = state.protocol["turns"]
        assert len({client for _, client, _ in turns}) == 8  # the last to arrive left a place
        assert state.protocol["models"].keys() == {round for *_, round in turns}
        assert len(record.clients) == 5
        seen |= {row["client"] for row in record.clients}
    assert len(seen) == 30


def test_the_queue_is_a_fair_order_of_all_clients():
    population = Population(setup_of().config.clients, 0)
    orders = np.array([list(population.queue(round)) for round in range(1200)])
    assert (np.sort(orders) == np.arange(6)).all()
    assert np.abs([(orders == client).mean(axis=0) - 1 / 6 for client in range(6)]).max() < 0.04


def test_a_client_that_drops_out_takes_no_place_in_the_buffer():
    run = simulate(protocol=BUFFERED, clients={"count": 40, "dropout": 0.4}, rounds=20)
    assert set(run.series("honest/present")) == {5}
    assert 0.3 < sum(dropped := run.series("clients/dropped")) / (sum(dropped) + 100) < 0.5
    nobody = simulate(protocol=BUFFERED, clients={"count": 12, "dropout": 1})
    assert nobody.series("skipped") == [1, 1, 1]


def test_rounds_wait_for_the_slowest_or_until_the_deadline():
    waiting = simulate(**timed([1, 2, 8]))
    assert waiting.series("simulated_seconds") == [8, 16, 24]
    untimed = simulate(clients={"count": 3}, training=ONE_STEP)
    assert waiting.sha == untimed.sha
    assert "simulated_seconds" not in untimed.records[0]["metrics"]
    cut = simulate(**timed([1, 2, 8]), server={"deadline": 2})
    assert cut.series("simulated_seconds") == [2, 4, 6]
    assert [row["status"] for row in cut.records[0]["clients"]] == ["used", "used", "late"]
    assert (cut.last("clients/late"), cut.last("clients/dropped")) == (1, 1)


def test_time_grows_with_a_clients_steps():
    run = simulate(clients={"count": 4, "speed": "equal"}, training={"epochs": 2, "batch_size": 30})
    assert run.series("simulated_seconds") == [8, 16, 24]  # each holds 4 batches


def test_lognormal_speeds_have_their_median_and_spread():
    clients = {"count": 4000, "speed": {"name": "lognormal", "sigma": 2}}
    (variant,) = load_job({"clients": clients}).variants
    logs = np.log(speeds_of(variant.config))
    assert (logs.mean(), logs.std()) == pytest.approx((0, 2), abs=0.1)


def test_a_fast_attacker_is_in_every_buffer_once_it_attacks():
    attack = {"name": "sign_flip", "speed": 100, "start": 3}
    run = simulate(**timed([1, 1.1, 1.2, 1.3], 2, {"attackers": [3]}), attack=attack, rounds=7)
    assert run.series("attackers/share") == [0, 0] + [0.5] * 5
    summary = summarize(run.records, run.simulation.setup.config.task.scorecard)
    assert summary.totals["attacker_share"] == pytest.approx(2.5 / 7)
    assert summary.scores["staleness"] == np.mean([[*each.values()] for each in ages(run)])


def test_a_fast_attacker_meets_a_deadline_that_it_would_miss():
    values = timed([1, 2, 8], clients={"attackers": [2]}, server={"deadline": 4})
    assert simulate(**values, attack="sign_flip").last("attackers/share") == 0
    mix = {"name": "mix", "of": [{"name": "sign_flip", "speed": 1}]}
    assert simulate(**values, attack=mix).last("attackers/share") == 1 / 3


def test_attackers_that_hold_back_arrive_together_with_old_updates():
    values = timed([1, 1.1, 1.2, 1.3, 1.4], 2, {"attackers": [0, 1]}, rounds=6)
    run = simulate(**values, attack={"name": "sign_flip", "hold_back": 3})
    assert run.series("attackers/share") == [0, 0, 1] * 2
    assert run.series("attackers/staleness") == [None, None, 2] * 2


def test_held_updates_are_sent_if_the_server_could_not_step_without_them():
    values = timed([1, 2, 3], 2, {"attackers": [0, 1]})
    run = simulate(**values, attack={"name": "sign_flip", "hold_back": 50})
    assert run.series("attackers/share") == [0.5] * 3


class ByAge(flray.Rule):
    def aggregate(self, updates, context):
        weights = torch.tensor([2.0 ** -context.staleness[client] for client in context.clients])
        return weights @ updates / weights.sum()


class Foresees(flray.Attack):
    needs_honest = True

    def craft(self, updates, context):
        self.state["model"] = context.fork().step(-3 * updates).model
        return -3 * updates


@pytest.mark.parametrize("defense", ["fedavg", "krum", "centered_clipping", ByAge])
def test_an_attackers_copy_of_the_server_sees_what_the_real_one_does(defense):
    clients, attack = UNEVEN | {"attackers": 2}, Foresees()
    setup = setup_of(protocol=BUFFERED, clients=clients, attack=attack, defense=defense)
    simulation, stale = simulation_of(setup), 0
    state = simulation.state
    for _ in range(8):
        state, record = simulation.federation.play(state)
        if record.metrics["attackers/present"]:
            np.testing.assert_allclose(state.attack["model"], state.model, atol=1e-6)
            stale += record.metrics["attackers/staleness"] * record.metrics["honest/staleness"] > 0
    assert stale


@pytest.mark.parametrize(
    "values",
    [
        {"protocol": BUFFERED, "attack": {"name": "alie", "hold_back": 2}, "defense": "median"},
        {"protocol": BUFFERED, "attack": {"name": "label_flip", "speed": 9}, "algorithm": "dsgd"},
        {"protocol": BUFFERED, "algorithm": "fedper", "attack": "sign_flip"},
        {"server": {"deadline": 3}},
    ],
)
def test_neither_actors_nor_resuming_change_a_bit(values, checkpoint_every_round):
    setup = setup_of(clients=UNEVEN | {"dropout": 0.1}, rounds=6, **values)
    whole = list(simulation_of(setup).run())
    resumed = list(simulation_of(setup, workers=pretending(3)).run(whole[2].checkpoint))
    assert resumed[-1].checkpoint == whole[-1].checkpoint


def test_cells_share_the_rounds_before_their_attackers_speed_up():
    attacks = ["none", {"name": "sign_flip", "start": 4, "speed": 50, "hold_back": 2}]
    values = SMALL | {"protocol": BUFFERED, "clients": UNEVEN, "rounds": 7}
    cells = prepare(load_job(values | {"grid": {"attack": attacks}})).cells
    (prefix,), setup = shared_prefixes(cells), setup_of(**values, attack=attacks[1])
    *_, shared = simulation_of(replace(setup, config=prefix.config)).run(until=3)
    *_, forked = simulation_of(setup).run(prefix.checkpoint_for(cells[1], shared.checkpoint))
    *_, alone = simulation_of(setup).run()
    assert forked.checkpoint == alone.checkpoint


@pytest.mark.parametrize("encryption", ["she", "two_server"])
def test_stale_updates_can_be_encrypted(encryption):
    values = {"protocol": BUFFERED, "clients": UNEVEN, "model": "logistic"}
    plain, hidden = simulate(**values), simulate(**values, encryption=encryption)
    assert plain.last("staleness")
    np.testing.assert_allclose(hidden.model, plain.model, atol=1e-3)


class Normed(flray.Model):
    def build(self, data):
        layers = torch.nn.Flatten(), torch.nn.LazyLinear(4), torch.nn.BatchNorm1d(4, momentum=0.9)
        module = torch.nn.Sequential(*layers).eval()
        module(torch.zeros(2, *data.sample))
        module[1].weight.data *= 0.1
        return module.train()


def test_stale_updates_do_not_take_a_variance_below_zero():
    run = simulate(**timed([1, 1.1, 1.2], 1) | {"training": {"lr": 1e-4}}, model=Normed)
    layout = run.simulation.federation.server.layout
    variances = run.model[layout.parameters :][layout.variances[0]]
    assert ((variances > 0) & (variances < 0.1)).all()


def test_under_central_privacy_the_clock_does_not_tell_who_was_sampled():
    privacy = {"name": "central", "noise": 1, "seed": 0, "accountant": "rdp"}
    run = simulate(**timed([1, 2, 3, 4, 5, 6], clients={"per_round": 1}), privacy=privacy)
    assert run.series("simulated_seconds") == pytest.approx([6, 12, 18])


def test_under_local_privacy_a_late_client_counts_as_having_sent():
    values = timed([1, 9, 9, 9], clients={"per_round": 2}, rounds=5)
    values["privacy"] = {"name": "local", "noise": 4, "seed": 0, "accountant": "rdp"}
    cut = simulate(**values, server={"deadline": 2})
    assert cut.series("epsilon") == simulate(**values).series("epsilon")


def test_the_size_takes_the_place_of_per_round():
    values = {"clients": {"count": 40, "per_round": 30, "attackers": 8}, "defense": "krum"}
    config = setup_of(protocol="buffered", **values).config
    assert (config.protocol.concurrency, config.clients.sampled, config.defense.f) == (30, 10, 2)
    (again,) = load_job(config.model_dump(mode="json")).variants
    assert again.config.model_dump() == config.model_dump()


def test_natural_clients_take_a_speed_from_a_file(tmp_path):
    (tmp_path / "tiers.py").write_text(
        "import flray\n"
        "class Tiers(flray.Speed):\n"
        "    def draw(self, clients, rng):\n"
        "        return [2.0**client for client in range(clients)]\n"
    )
    rows = (f"{row % 7},{row * 0.37 % 1},{'ab'[row % 2]},site{row % 5}" for row in range(200))
    (tmp_path / "t.csv").write_text("\n".join(["u,v,label,site", *rows]))
    (tmp_path / "job.yaml").write_text(
        "data: {name: csv, path: t.csv, target: label, client: site}\n"
        "partition: natural\n"
        "protocol: buffered\n"
        "clients: {speed: tiers.py:Tiers}\n"
    )
    (cell,) = prepare(load_job(tmp_path / "job.yaml")).cells
    assert (cell.config.protocol.concurrency, cell.config.clients.sampled) == (5, 3)
    assert speeds_of(cell.config).tolist() == [1, 2, 4, 8, 16]
    assert [each.title for each in cell.config.plugins()] == ["Tiers"]


NOISE = {"noise": 1, "accountant": "rdp"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"algorithm": "scaffold"}, "scaffold's server half"),
        ({"server": {"deadline": 5}}, "has no deadline"),
        ({"clients": {"attackers": 2, "malicious_per_round": 2}}, "order of arrival"),
        ({"privacy": {"name": "central"} | NOISE}, "decides for itself who trains"),
        ({"privacy": {"name": "local"} | NOISE}, "decides for itself who trains"),
        ({"encryption": "she", "evaluation": {"inversion": {"rounds": [1]}}}, "different models"),
        ({"defense": "krum"}, "Raise protocol.size"),
        ({"protocol": {"name": "buffered", "size": 7}}, "protocol.size: is 7, but there are 6"),
        ({"protocol": {"name": "buffered", "concurrency": 7}}, "protocol.concurrency: is 7"),
        ({"protocol": "rounds", "attack": {"name": "ipm", "hold_back": 2}}, "none can be held"),
        ({"protocol": "rounds", "server": {"deadline": 1}}, "no client meets .* fastest takes 2"),
        (
            {"protocol": "rounds", "server": {"deadline": 9}, "privacy": {"name": "local"} | NOISE},
            "tells its steps",
        ),
        ({"clients": {"speed": Takes(seconds=[1, 2])}}, "clients.speed: .* 10 finite speeds"),
        ({"clients": {"count": 2, "speed": Takes(seconds=[1, -2])}}, "above zero"),
        ({"clients": {"speed": "lognormall"}}, "lognormal"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(values, message):
    with pytest.raises(InputError, match=message):
        prepare(load_job(SMALL | {"protocol": "buffered"} | values))


class Undeclared(flray.Protocol):
    def play(self, state, context):
        arrival = flray.Arrival(0, state.model, 1, 0.5)
        return context.aggregate(*context.collect(state, [arrival], 1.0, []))


def test_a_protocol_cannot_get_round_those_refusals():
    with pytest.raises(CellError, match="is_asynchronous = True"):
        simulate(protocol=Undeclared)
