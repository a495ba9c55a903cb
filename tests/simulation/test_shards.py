"""Updates that are spread over shards by columns, against the server's own matrix."""

import pytest

from flray import registry
from flray.arithmetic import float32_distances, ranks, stripes
from flray.config.job import load_job
from flray.config.sections import Resources
from flray.errors import InputError, WorkerLost
from flray.grid import plan
from flray.grid.cells import prepare
from flray.grid.demand import GB, Node
from flray.grid.shard_plan import with_shards
from flray.transports.shard_worker import ShardWorker
from flray.workers import Reply
from tests.local import EXAMPLES, PLUGINS, SMALL, pretending, simulate

RULES = ["median", "trimmed_mean", "krum", "multi_krum", "geometric_median", "bulyan"]
RULES += ["centered_clipping", "norm_clip", "fedequal", "fltrust"]
CLIENTS = {"count": 12, "attackers": 1, "dropout": 0.15}


class Shards:
    """In this process. It notes the most values that any reply has held."""

    def __init__(self, count):
        self.workers, self.largest = [ShardWorker() for _ in range(count)], 0

    def available(self):
        return len(self.workers)

    def map(self, method, calls, *, homes):
        for call, (home, arguments) in reversed(list(enumerate(zip(homes, calls, strict=True)))):
            value = getattr(self.workers[home], method)(*arguments)
            self.largest = max(self.largest, getattr(value, "size", 0))
            yield Reply(call, value)


@pytest.fixture(autouse=True)
def _a_small_model_is_large(monkeypatch):
    monkeypatch.setattr(stripes, "LEAST_WIDTH", 150)
    monkeypatch.setattr("flray.arithmetic.span.LEAST_VALUES", 0)


def check(counts=(1, 2, 3), **values):
    values = {"clients": CLIENTS, "attack": "sign_flip", "rounds": 2} | values
    wanted = simulate(**values)
    for count in counts:
        shards = Shards(count)
        run = simulate(workers=pretending(count), shards=shards, **values)
        assert run.sha == wanted.sha
        assert run.series("attackers/weight") == wanted.series("attackers/weight")
        assert 0 < shards.largest < len(run.model)


@pytest.mark.parametrize("steps", [[], ["nnm"], ["clipping"], ["clipping", "bucketing"]], ids=str)
@pytest.mark.parametrize("rule", RULES)
def test_any_number_of_shards_gives_the_same_bits(rule, steps):
    clients = CLIENTS | {"count": 18}
    check(
        (1, 2, 3) if rule in RULES[:5] else (3,),
        defense={"name": rule, "steps": steps},
        clients=clients,
    )


@pytest.mark.parametrize(
    "values",
    [
        {"attack": f"{PLUGINS}:NotFinite"},
        {"attack": {"name": "alie", "z": "search"}, "clients": {"count": 9, "attackers": 3}},
        {"attack": "mimic", "defense": "multi_krum"},
        {"attack": "none", "model": f"{PLUGINS}:Normed"},
        {"algorithm": "scaffold", "partition": "dirichlet"},
    ],
    ids=str,
)
def test_shards_work_with_the_other_features(values):
    check((2,), **{"defense": {"name": "median", "steps": ["nnm"]}} | values)


@pytest.mark.parametrize("defense", ["krum", "median", {"name": "trimmed_mean", "steps": ["nnm"]}])
def test_the_fast_paths_of_large_matrices_run_on_shards(defense, monkeypatch):
    monkeypatch.setattr(ranks, "WORTH_COMPILING", 0)
    monkeypatch.setattr(float32_distances, "LEAST_ROWS", 0)
    monkeypatch.setattr(float32_distances, "LEAST_VALUES", 0)
    monkeypatch.setattr(float32_distances, "SAMPLED_COLUMNS", 64)
    check((3,), defense=defense)


def test_a_shard_that_has_lost_its_updates_says_so():
    class Forgets(Shards):
        def map(self, method, calls, *, homes):
            if method == "work":
                self.workers[1].load()
            return super().map(method, calls, homes=homes)

    with pytest.raises(WorkerLost):
        simulate(shards=Forgets(2), defense="median")


def test_the_rules_that_need_the_whole_matrix():
    rules = {
        name: load_job({"defense": name}).variants[0].config
        for name in registry.built_ins("defense")
    }
    whole = {name for name, config in rules.items() if config.rule and not config.can_shard}
    recent = {"alignins", "bridge", "deepsight", "fldetector", "lasa"}
    assert whole == {"dnc", "foolsgold", "robust_lr", "signguard", *recent}


def planned(nodes, shards="auto", parallel_cells="auto", **values):
    """For 9 GB of updates."""
    data = SMALL["data"] | {"shape": [3, 32, 32], "classes": 10}
    job = {"data": data, "model": "resnet18", "clients": {"count": 200}, "defense": "median"}
    wanted = Resources(shards=shards, parallel_cells=parallel_cells)
    demand = with_shards(wanted, prepare(load_job(job | values)).demand, nodes)
    return plan.allocate(wanted, demand, plan.actor_size(wanted, demand, nodes), nodes)[0].shards


def cluster(head, *workers):
    nodes = [Node(id=str(n), cpus=4, memory=size * GB) for n, size in enumerate(workers)]
    return [Node(cpus=0, memory=head * GB, has_driver=True), *nodes]


def test_auto_takes_as_few_shards_as_fit_and_none_if_the_server_has_room():
    assert planned(cluster(64, 8, 8)) == ()
    assert len(planned(cluster(8, 8, 8))) == 2
    assert len(planned(cluster(8, 4, 4, 4, 4))) == 3
    assert len(planned(cluster(64, 8, 8, 8), shards=3)) == 3
    with pytest.raises(InputError, match="need 9.0 GB, which 64 shards cannot hold"):
        planned(cluster(8, 4, 4))
    with pytest.raises(InputError, match="parallel_cells: wants 2 cells whose updates need 9.0 GB"):
        planned(cluster(8, 8, 8), parallel_cells=2, grid={"seed": [0, 1]})


def test_a_rule_that_reads_the_whole_matrix_gets_it_where_it_fits():
    defense = {"name": "median", "steps": [f"{EXAMPLES}/my_step.py:Smooth"]}
    assert planned(cluster(128, 8, 8), shards=2, defense=defense) == ()
    with pytest.raises(InputError, match="Smooth reads the whole matrix, so shards cannot hold it"):
        planned(cluster(8, 8, 8), defense=defense)


def test_shards_get_the_decoded_updates():
    check(counts=[2], defense="multi_krum", compression={"name": "topk", "share": 0.3})
