"""The attacks and defences of docs/results/methods.md."""

import logging
import warnings
from copy import deepcopy
from types import SimpleNamespace as Bag
from typing import Any

import hdbscan
import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import cosine_distances
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.authors.ours import (
    Comparison,
    Comparisons,
    aggregated,
    build,
    client_context,
    crafted,
    defense_context,
)
from benchmarks.authors.sources import definitions, made, path_of
from benchmarks.authors.stand_ins import MXNET, Array, KerasModel, Session, array
from flray.data.dataset import Samples
from flray.defenses import deepsight, fldetector
from flray.models.network import Network
from flray.tasks.classification import Classification
from flray.training.settings import Training
from flray.training.trainer import Trainer

Rng = np.random.Generator
AUTHORS = "the authors"
SHAPES = {
    "hidden.weight": (10, 28),
    "hidden.bias": (10,),
    "out.weight": (10, 10),
    "out.bias": (10,),
}
LAYERS = dict(
    zip(SHAPES, map(slice, (0, 280, 290, 390), (280, 290, 390, 400)), strict=True)
)  # of the 400 coordinates


def _as_layers(vector: Tensor) -> dict[str, Tensor]:
    return {name: vector[LAYERS[name]].view(shape).clone() for name, shape in SHAPES.items()}


def _whole(value: Any) -> int:
    """`int`, as it took an array of one value under their NumPy."""
    return int(np.asarray(value).item())


def _edited(file: str, name: str, edits: dict[str, str], **names: Any) -> Any:
    """A class of that file, with some of its text replaced."""
    text = path_of(file).read_text("utf-8")
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    scope = {"np": np, "torch": torch} | names
    exec(f"class {name}" + text.split(f"\nclass {name}")[1].split("\nclass ")[0], scope)
    return scope[name]


def of_byzfl(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    names, folder = vars(definitions("byzfl/byzfl/utils/misc.py")), "byzfl/byzfl/aggregators"
    names |= {"torch_tools": torch}
    rows = updates.double().numpy()
    ours = build("step", "arc", f=f).transform(updates, defense_context(len(updates))).updates
    theirs = definitions(f"{folder}/preaggregators.py", **names).ARC(f)(rows.copy())
    yield Comparison("arc", AUTHORS, ours, theirs)
    # They take one step of the power method from a random start, and max t over all updates.
    exact = {"max_iters=1)": "max_iters=3000)", "tau_max = tau.max()": "tau_max = tau[c > 0].max()"}
    theirs = _edited(f"{folder}/aggregators.py", "CAF", exact, **names)(f)(rows[:, :40])
    ours = aggregated("caf", updates[:, :40], f=f)
    yield Comparison("caf", "the authors, made exact", ours, theirs)


def alignins(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    model, samples = torch.randn(updates.shape[1]), rng.integers(1, 9, len(updates)).astype(float)
    settings = Bag(num_corrupt=0, sparsity=0.3, lambda_s=1.0, lambda_c=1.0)
    kind = definitions("AlignIns/src/aggregation.py", logging=logging, int=_whole).Aggregation
    peer = made(kind, args=settings, agent_data_sizes=samples)
    context = defense_context(len(updates), model=model, samples=torch.from_numpy(samples))
    ours = build("defense", "alignins").apply(updates, context).update
    yield Comparison("alignins", AUTHORS, ours, peer.agg_alignins(dict(enumerate(updates)), model))


def lasa(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    code = definitions("LASA/utils/mask_help.py", "LASA/algorithms/defense/lasa.py", int=_whole)
    settings = Bag(sparsity=0.3, lambda_n=1.0, lambda_s=1.0, num_selected_users=len(updates))
    model = code.lasa([*map(_as_layers, updates)], _as_layers(0 * updates[0]), settings)
    context = defense_context(len(updates), layers=LAYERS, shapes=SHAPES)
    ours = build("defense", "lasa").apply(updates, context).update
    yield Comparison("lasa", AUTHORS, ours, torch.cat([each.flatten() for each in model.values()]))


def detector(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    names = {"nd": MXNET, "mx": Bag(gpu=int), "KMeans": KMeans, "roc_auc_score": lambda *_: 0}
    code = definitions("FLDetector/train_mnist.py", "FLDetector/nd_aggregation.py", **names)
    rule, count = build("defense", "fldetector", window=3, rule="mean"), len(updates)
    model, curvature, seen = torch.randn(400).double(), torch.rand(400).double(), []
    for round in range(1, 7):
        sent = updates - curvature * model + 0.01 * torch.randn_like(updates)
        result = rule.apply(sent, defense_context(count, model=model)).update
        seen.append([array(each) for each in (model, -result)] + [[*map(array, -sent)]])
        model = model + result
        if round > 2:
            models, gradients, sent_by_round = zip(*seen, strict=True)
            steps, changes = (
                [*map(array, np.diff(each[:-1], axis=0))][-3:] for each in (models, gradients)
            )
            product = code.lbfgs(Bag(gpu=0), steps, changes, models[-1] - models[-2])
            network = Bag(collect_params=dict)
            _, theirs = code.simple_mean(*sent_by_round[-2:], network, 0, f, product)
            ours = [rule.state["scores"][client][-1] / count for client in range(count)]
            yield Comparison("fldetector: scores", AUTHORS, ours, theirs)
    for gap in (0, 30):  # each draws its own references, so only clear cases must agree
        scores = rng.normal(size=100) + gap * (np.arange(100) < 4 * f)
        ours = fldetector.has_clusters(scores, rng)
        yield Comparison("fldetector: verdict", AUTHORS, ours, code.detection1(scores, f), 0)


def _network(update: Tensor) -> nn.Module:
    layers = _as_layers(update)

    def forward(x: Tensor) -> Tensor:
        hidden = (x @ layers["hidden.weight"].T + layers["hidden.bias"]).relu()
        return hidden @ layers["out.weight"].T + layers["out.bias"]

    return forward


def deep_sight(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    count, updates = len(updates), updates.clone()
    updates[:5, 290:300] *= 8
    rule, layers = build("defense", "deepsight", samples=50), [*map(_as_layers, updates)]
    context = defense_context(count, layers=LAYERS, shapes=SHAPES)
    energies, counts = deepsight.class_energies(*rule._output_layer(updates, context, 10))
    names = {"hdbscan": hdbscan, "cosine_distances": cosine_distances}
    code = definitions("FLPoison/aggregators/deepsight.py", **names)
    outputs = [{key: each[f"out.{key}"].numpy() for key in ("weight", "bias")} for each in layers]
    settings = Bag(num_clients=count, num_classes=10, batch_size=50, num_workers=0, device="cpu")
    peer = made(code.DeepSight, args=settings, ol_updates=outputs, threshold_factor=0.01)
    yield Comparison("deepsight: energies", "FLPoison", energies, peer.get_NEUPs_TEs()[0])
    yield Comparison("deepsight: classes changed", "FLPoison", counts, peer.get_NEUPs_TEs()[1])
    kind = definitions("BackFed/backfed/servers/deepsight_server.py").DeepSightServer
    second = made(kind, global_model_params=_as_layers(0 * updates[0]))
    theirs = second._calculate_neups(layers, 10, "out")
    yield Comparison("deepsight: energies", "BackFed", energies, theirs[0])
    yield Comparison("deepsight: classes changed", "BackFed", counts, theirs[1])

    def probabilities(update: Tensor) -> Any:  # both peers divide what the model gives
        module = nn.Module()
        module.forward = lambda x: _network(update)(x).softmax(dim=1)
        return module

    like = torch.rand(9, 28)
    holdout = Bag(samples=Bag(x=like), network=_network)
    ratios = rule._output_ratios(updates, holdout, np.random.default_rng(0))
    again = np.random.default_rng(0)
    vars(peer).update(
        num_seeds=3, num_samples=50, epsilon=0, global_model=probabilities(0 * updates[0])
    )
    peer.rand_datasets = [deepsight._random_inputs(like, 50, again) for _ in range(3)]
    with warnings.catch_warnings(action="ignore"):
        theirs = peer.get_DDifs([*map(probabilities, updates)])
    yield Comparison("deepsight: output ratios", "FLPoison", ratios, theirs)
    distances = peer.get_cosine_distance()
    ours, theirs = (
        ensemble(energies, ratios, distances.copy())
        for ensemble in (rule._ensemble, peer.clustering)
    )
    together = (labels[:, None] == labels for labels in (ours, theirs))
    yield Comparison("deepsight: clusters", "FLPoison", *together, 0)


def fake_clients(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    """Their test knows four sizes of model."""
    if f > 2:
        return
    code, width = definitions("PoisonedFL/byzantine.py", nd=MXNET), 139_960
    attack, mpaf = build("attack", "poisonedfl"), build("attack", "mpaf", base="first")
    model, own = torch.randn(width).double(), torch.zeros(1, width).double()
    first, history, anchor, last, scale = array(model), None, None, None, 8.0
    network = Bag(collect_params=lambda: {"all": Bag(data=lambda: array(model))})
    for index in range(102):
        ours = crafted(attack, own, own[:0], model=model, round=index + 1)[0]
        signs = attack.state["signs"].double().numpy().view(Array)
        known = (network, 0, 1, history, signs, [first], [anchor], last, index)
        (sent,), scale = code.poisonedfl([array(own[0])], *known, scale)
        yield Comparison("poisonedfl", AUTHORS, ours, sent[:, 0])
        if index < 3:
            (theirs,), _ = code.init_attack([None], *known, 1e6)
            pulled = crafted(mpaf, own, own[:0], model=model)[0]
            yield Comparison("mpaf", "PoisonedFL's code", pulled, theirs[:, 0])
        step = torch.randn(width).double() / 100 + ours / 200 * (index > 50)  # only then it works
        model, history, last = model + step, array(step), sent[:, 0]
        anchor = anchor if index % 50 else array(model)
        attack.observe(step)
    assert scale == 8 * 0.7


def _small_task(side: int) -> tuple[Network, Samples]:
    layers = [nn.Flatten(), nn.Linear(3 * side**2, 8), nn.Tanh(), nn.Linear(8, 10)]
    return Network(nn.Sequential(*layers)), Samples(
        torch.rand(30, 3, side, side), torch.arange(30) % 10
    )


def _train(attack: Any, network: Network, data: Samples, steps: int, **fields: Any) -> None:
    """As an attacker does, on batches that hold all its data."""
    context = client_context(30, network=network, model=network.parameters.clone(), **fields)
    data = Samples(*attack.poison_data(*data, context))
    Trainer(
        network, Training(lr=0.1, momentum=0, batch_size=30, steps=steps), Classification()
    ).fit(
        data,
        np.arange(len(data.y)),
        context.rng,
        adjust=lambda gradient: attack.adjust_gradient(gradient, context),
        after_step=lambda: attack.after_step(context),
    )
    attack.after_training(*data, context)


def projection(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    code = definitions("OOD_Federated_Learning/fl_trainer.py", logger=logging, **vars(nn.utils))
    for name in ("edge_case", "projected_backdoor"):
        (network, data), attack = _small_task(8), build("attack", name, poison=0)
        attack = attack.model_copy(update={"radius": 0.05} if name == "edge_case" else {})
        attack.state["radius"], module = 0.05, deepcopy(network.module)
        first = [weights.detach().clone() for weights in module.parameters()]
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        batches = type("Loader", (list,), {"dataset": data.y})([data] * 6)
        options = {"eps": 0.05, "model_original": first, "adv_optimizer": optimizer}
        code.train(module, "cpu", batches, optimizer, 1, 9, cross_entropy, True, **options)
        _train(attack, network, data, steps=6)
        theirs = nn.utils.parameters_to_vector(module.parameters()).detach()
        yield Comparison(f"{name}: projection", "Wang et al.", network.parameters, theirs)


def a3fl(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    (network, data), file = _small_task(32), "A3FL/fl_utils/attacker.py"
    settings = Bag(trigger_size=5, dm_adv_epochs=2, dm_adv_K=1, dm_adv_model_count=1)
    vars(settings).update(trigger_lr=0.01, trigger_outter_epochs=6, target_class=2)
    settings.noise_loss_lambda = 1.0
    # Their cosine is of two models' leftover gradients, and the paper's of the models.
    cosine = "cos_loss(*(flat(m.parameters()).detach() for m in (adv_model, model)))"
    edits = {", device = 'cuda'": "", "sim_sum/sim_count": cosine}
    # Their unlearning leaves its gradients on the trigger, where they join a pass's first step.
    edits["dl, t,m) "] = "dl, t.detach(), m)"
    names = {"copy": Bag(deepcopy=deepcopy), "time": Bag(time=float)}
    kind = _edited(file, "Attacker", edits, flat=nn.utils.parameters_to_vector, **names)
    peer = kind(Bag(config=settings))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), 30)
    peer.search_trigger(deepcopy(network.module), loader, "outter")
    attack = build(
        "attack", "a3fl", size=5, place="corner", pattern="grey", passes=6, unlearning=2, weight=1
    )
    attack.prepare(*data, client_context(30, network=network))
    others = data.x[data.y != 2]
    theirs, _ = peer.poison_input(others.clone(), data.y[: len(others)].clone(), eval=True)
    yield Comparison("a3fl", "the authors, with two edits", attack.goal(*data).x, theirs)


def alternating_min(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    network, data = _small_task(4)
    attack = build("attack", "alternating_min", every=3, rho=0.5, finish=0)
    attack.state["chosen"], wanted = torch.rand(1, 3, 4, 4), torch.tensor([7])
    honest, module = torch.randn_like(network.parameters) / 10, deepcopy(network.module)
    anchors = network.split(network.parameters + honest)

    def stealthy() -> Tensor:
        pairs = [*zip(module.parameters(), anchors, strict=True)][::2]
        distance = sum((weights - anchor).square().sum() for weights, anchor in pairs) / 2
        return cross_entropy(module(data.x), data.y) + 0.5 * distance

    def harmful() -> Tensor:
        return cross_entropy(module(attack.state["chosen"]), wanted)

    settings = Bag(ls=3, B=1, mal_boost=10, mal_strat="converge_train_alternate_wt_o_dist_self")
    code = definitions("ModelPoisoning/malicious_agent.py", gv=Bag(init=lambda: settings))
    benign = (torch.optim.SGD(module.parameters(), 0.1), stealthy)
    malicious = (torch.optim.Adam(module.parameters(), 1e-3), harmful)
    steps = (benign, stealthy, malicious, harmful, "x", "y", None, data.x, np.eye(30), None, None)
    code.alternate_train(Session(), 9, *steps, KerasModel(module), 9, 0, stealthy, stealthy)
    _train(attack, network, data, steps=9, honest_update=lambda: honest)
    theirs = nn.utils.parameters_to_vector(module.parameters()).detach()
    yield Comparison(
        "alternating_min", "the authors' loop, on torch", network.parameters, theirs, 1e-4
    )


CHECKS = [of_byzfl, alignins, lasa, detector, deep_sight]
CHECKS += [fake_clients, projection, a3fl, alternating_min]
