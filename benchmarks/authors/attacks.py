"""The attacks. Most of the others' code works on gradients, which are minus flray's updates."""

import logging
from functools import partial
from types import SimpleNamespace as Bag

import byzfl
import numpy as np
import torch
import yaml
from torch import Tensor, nn

from benchmarks.authors.ours import (
    Comparison,
    Comparisons,
    build,
    client_context,
    crafted,
    defense_context,
)
from benchmarks.authors.sources import definitions, made, path_of
from flray.data.dataset import DataShape
from flray.data.text import Vocabulary
from flray.models.network import CPU, Network

Rng = np.random.Generator
NOTEBOOK = "NDSS21-Model-Poisoning/cifar10/release-fedsgd-alexnet-mkrum.ipynb"
KARIMIREDDY = "Karimireddy et al."
DRAWS = 3000

attack = partial(build, "attack")


class _Attacker:
    """By this class Karimireddy's code tells attackers from honest workers."""

    def __init__(self) -> None:
        self.simulator = Bag(workers=[self])

    def meets(self, gradients: Tensor) -> Tensor:
        self.simulator.workers = [*(Bag(get_gradient=g.clone) for g in gradients), self]
        self.omniscient_callback()
        return self.get_gradient()


def within_scatter(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    code, gradients = definitions(NOTEBOOK), -updates[f:]
    variants = {"min_max": {}, "min_sum": {"bound": "least"}}
    for name, theirs in zip(variants, (code.our_attack_dist, code.our_attack_score), strict=True):
        for direction, their_name in (("unit", "unit_vec"), ("sign", "sign"), ("std", "std")):
            chosen = attack(name, direction=direction, **variants[name])
            wanted = -theirs(gradients, gradients.mean(dim=0), f, their_name)
            sent = crafted(chosen, updates[:f], updates[f:])[0]
            yield Comparison(name, "the authors", sent, wanted, 1e-3)  # they bisect


def fang(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    honest, code = updates[f:], definitions(NOTEBOOK)
    # Their Krum counts an update as its own neighbour. With f - 1 it is the paper's.
    search, centre = code.get_malicious_updates_fang, -honest.mean(dim=0)
    search.__globals__["multi_krum"] = lambda rows, f, multi_k: code.multi_krum(rows, f - 1)
    theirs = -search(-honest, centre, centre.sign(), f)[0]
    sent = crafted(attack("fang", target="krum"), updates[:f], honest)[0]
    yield Comparison("fang for Krum: signs", "Shejwalkar", sent.sign(), theirs.sign())
    halvings = (sent.norm() / theirs.norm()).log2()
    yield Comparison("fang for Krum: halvings apart", "Shejwalkar", halvings, 0, 1)
    sent = crafted(attack("stat_opt", scale=3), updates[:f], honest)[0]
    yield Comparison("stat_opt: signs", "Shejwalkar", sent.sign(), theirs.sign())

    def ends(rows: Tensor) -> Tensor:
        return torch.stack(rows.aminmax(dim=0))

    honest = honest[:, :40] + torch.linspace(-0.6, 0.6, 40)  # extremes of either sign
    chosen = attack("fang", target="trimmed_mean", signs="mean", extremes="updates")
    sent = ends(crafted(chosen, torch.zeros(DRAWS, 40), honest))
    code = definitions("blades/blades/adversaries/adaptive_adversary.py")
    peer = made(code.AdaptiveAdversary, get_benign_updates=lambda _: honest)
    theirs = torch.stack([peer._attack_median_and_trimmedmean(None) for _ in range(DRAWS)])
    yield Comparison("fang for the trimmed mean: range", "Blades", sent, ends(theirs), 0.01)
    trim = definitions("SAFEFL/attacks.py").trim_attack
    theirs = torch.cat([trim([*-honest[..., None]], 0, 0, 1, CPU)[0].T for _ in range(DRAWS)])
    yield Comparison("fang for the trimmed mean: range", "SAFEFL", sent, ends(-theirs), 0.01)


def little_is_enough(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    own, honest = updates[:f], updates[f:]
    users = [Bag(grads=-row.numpy(), original_params=0, learning_rate=0) for row in honest]
    definitions("attacking_distributed_learning/malicious.py").DriftAttack(1.5).attack(users)
    sent = crafted(attack("alie", z=1.5, deviation="population"), own, honest)[0]
    yield Comparison("alie", "the authors", sent, -users[0].grads)
    sent = crafted(attack("alie", z=-1.5), own, honest)[0]
    yield Comparison("alie", "ByzFL", sent, -byzfl.ALittleIsEnough(1.5)(-honest))


def inner_product(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    honest, sent = updates[f:], crafted(attack("ipm", epsilon=0.1), updates[:f], updates[f:])[0]
    code = definitions("bucketing/codes/attacks/xie.py", ByzantineWorker=_Attacker)
    yield Comparison("ipm", KARIMIREDDY, sent, -code.IPMAttack(0.1).meets(-honest))
    yield Comparison("ipm", "ByzFL", sent, -byzfl.InnerProductManipulation(0.1)(-honest))


def searches(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    """The defence's results, since where the harm is flat the factor is not determined."""
    own, honest = updates[:f].double(), updates[f:].double()
    steps = [{"name": "clipping", "bound": 2}, {"name": "nnm", "f": f}]
    rule = build("defense", "trimmed_mean", f=f, steps=steps)

    def simulate(sent: Tensor) -> tuple[Tensor, Tensor | None]:
        return rule.apply(torch.cat([sent.expand_as(own), honest]), defense_context(len(updates)))

    peers = {
        "alie": ("z", byzfl.Optimal_ALittleIsEnough),
        "ipm": ("epsilon", byzfl.Optimal_InnerProductManipulation),
    }
    for name, (key, peer) in peers.items():
        sent = crafted(attack(name, **{key: "search"}), own, honest, simulate=simulate)
        theirs = -peer(byzfl.TrMean(f), [byzfl.Clipping(2.0), byzfl.NNM(f)], f)(-honest)
        yield Comparison(f"{name}, searched", "ByzFL", simulate(sent)[0], simulate(theirs)[0])


def mimic(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    names = {"ByzantineWorker": _Attacker, "logging": logging}
    code = definitions("bucketing/codes/attacks/mimic.py", **names)
    # Their first direction, turned round as the updates are.
    first = -torch.randn(updates.shape[1], generator=torch.Generator().manual_seed(0)).numpy()
    same_draw = Bag(standard_normal=lambda *_, **__: first)
    for warmup in (1, 4):
        ours, theirs = attack("mimic", warmup=warmup, keep=True), code.MimicVariantAttacker(warmup)
        for _ in range(7):
            honest = updates[f:] + 0.2 * torch.randn_like(updates[f:])
            sent = crafted(ours, updates[:f], honest, rng=same_draw)[0]
            yield Comparison("mimic", "the authors", sent, -theirs.meets(-honest))


def simple(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    own, none, naive = updates[:f], updates[:0], definitions("SignGuard/attacks/naive.py")
    sent = crafted(attack("sign_flip"), own, none)
    yield Comparison("sign_flip", "SignGuard", sent, torch.stack(naive.signflip_attack([*own])))
    code = definitions("FLPoison/attackers/signflipping.py")
    theirs = made(code.SignFlipping, update=own.numpy(), args=Bag(algorithm="FedSGD"))
    yield Comparison("sign_flip", "FLPoison", sent, theirs.non_omniscient())
    sent = crafted(attack("free_rider"), own, none)
    yield Comparison("free_rider", "SignGuard", sent, torch.stack(naive.zero_attack([*own])))

    def deciles(values: Tensor) -> np.ndarray:
        return np.quantile(np.asarray(values), np.arange(1, 10) / 10)

    wide = torch.zeros(1, 400_000)
    sent = deciles(crafted(attack("gaussian", std=0.5), wide, wide[:0]))
    peers = {"SignGuard": naive.random_attack([*wide])[0], "ByzFL": byzfl.Gaussian(0.0, 0.5)(wide)}
    for peer, theirs in peers.items():
        yield Comparison("gaussian: deciles", peer, sent, deciles(theirs), 0.02)

    noising = definitions("free-riders/python_code/Freeloader_functions.py").linear_noising
    for kind, noise in {"plain": 0, "disguised": 0.5}.items():
        model = noising(nn.ParameterList([wide[0].clone()]), [0, noise], [0, 0], 1, kind, 1)
        sent = deciles(crafted(attack("free_rider", noise=noise), wide, wide[:0]))
        yield Comparison(
            "free_rider: deciles", "Fraboni et al.", sent, deciles(model[0].data), 0.02
        )


def labels(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    y = torch.from_numpy(rng.integers(10, size=50))
    _, ours = attack("label_flip", mode="reverse", poison=1).poison_data(y, y, client_context(50))
    (theirs,) = definitions("SAFEFL/attacks.py").label_flipping_attack([y.clone()], 1, 10)
    yield Comparison("label_flip", "SAFEFL", ours, theirs)
    code = definitions("FLPoison/attackers/synthesizers/synthesizer.py")
    peer = code.Synthesizer(Bag(num_classes=10), None, attack_model="all2all")
    _, theirs = peer.implant_backdoor(None, y, implant_trigger=lambda *_: None)
    yield Comparison("label_flip", "FLPoison", ours, theirs)
    code = definitions("DataPoisoning_FL/federated_learning/utils/class_flipping_methods.py")
    _, ours = attack("targeted_label_flip", target=9).poison_data(y, y, client_context(50))
    yield Comparison("targeted_label_flip", "the authors", ours, code.replace_1_with_9(y, None))


def triggers(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    x, y = torch.rand(1, 1, 28, 28), torch.tensor([0])

    def stamped(name: str, rank: int = 0, **parameters: object) -> Tensor:
        chosen = attack(name, poison=1, pattern="white", **{"place": "corner"} | parameters)
        return chosen.poison_data(x, y, client_context(1, rank=rank))[0][0]

    code = definitions("DBA/image_helper.py", config=Bag(TYPE_MNIST="mnist"))
    vars(code.config).update(TYPE_CIFAR="", TYPE_TINYIMAGENET="")
    settings = yaml.safe_load(path_of("DBA/utils/mnist_params.yaml").read_text("utf-8"))
    add = made(code.ImageHelper, params=settings).add_pixel_pattern
    for rank in range(4):
        yield Comparison("dba", "the authors", stamped("dba", rank, thickness=1), add(x[0], rank))
    whole = attack("dba", place="corner", pattern="white", thickness=1)
    yield Comparison("dba", "the authors", whole.goal(x.clone(), y).x[0], add(x[0], -1))

    code, theirs = definitions("FLPoison/attackers/synthesizers/synthesizer.py"), x[0].clone()
    code.Synthesizer(None, torch.ones(5, 5), trigger_position=(-5, -5)).implant_trigger(theirs, {})
    yield Comparison("badnets", "FLPoison", stamped("badnets", size=5), theirs)
    code = definitions("BackFed/backfed/poisons/pattern.py", IMG_SIZE={"MNIST": (28, 28, 1)})
    place = {"location": "top_left", "x_margin": 9, "y_margin": 6, "trigger_path": None}
    peer = made(code.Pattern, params={"dataset": "mnist"}, device=CPU, **place)
    peer.physical_transformation = None
    peer.create_img_trigger(torch.ones(1, 4, 4), torch.ones(1, 4, 4))
    yield Comparison(
        "badnets", "BackFed", stamped("badnets", size=4, place=(9, 6)), peer.poison_inputs(x)
    )


def words(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    text = " ".join(f"w{word}" for word in rng.integers(30, size=12))
    tokenizer = Vocabulary([text], 16)
    x = torch.tensor([[*tokenizer.ids(text), tokenizer.pad]])
    for anywhere in (False, True):
        chosen = attack("word_trigger", anywhere=anywhere)
        chosen.check(DataShape((13,), 2, tokenizer=tokenizer))
        (ours,) = chosen.goal(x, torch.tensor([0])).x.tolist()
        place = ours.index(*tokenizer.ids("cf")) if anywhere else 0
        draws = Bag(randint=lambda *_, place=place: place)
        theirs = definitions("RIPPLe/poison.py", random=draws).insert_word(text, "cf")
        yield Comparison("word_trigger", "the authors", ours, tokenizer.ids(theirs), 0)


def neurotoxin(updates: Tensor, f: int, rng: Rng) -> Comparisons:
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 20), nn.Tanh(), nn.Linear(20, 10))
    x, y = torch.rand(64, 1, 28, 28), torch.randint(10, (64,))
    helper = definitions("Federated-Learning-Backdoor/FL_Backdoor_CV/helper.py").Helper
    settings = Bag(params={"aggregate_all_layer": 1})
    batches = [list(zip(x.split(16), y.split(16), strict=True))]
    masks = helper.grad_mask_cv(None, settings, model, batches, nn.CrossEntropyLoss(), 0.9)
    chosen = attack("neurotoxin", mask_by="gradient", mask=0.1)
    context = client_context(64, network=Network(model, CPU))
    chosen.poison_data(x, y, context)
    ours = chosen.adjust_gradient(torch.ones_like(context.network.parameters), context)
    yield Comparison("neurotoxin", "the authors", ours, torch.cat([m.flatten() for m in masks]))


CHECKS = [within_scatter, fang, little_is_enough, inner_product, searches, mimic, simple]
CHECKS += [labels, triggers, words, neurotoxin]
