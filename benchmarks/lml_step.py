"""What `lml` with `layers: all` costs, how near `probes` come to it, and why resnet18 diverges."""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean, median
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from flray.actors.client_actor import keep_freed_memory
from flray.attacks import laplace
from flray.attacks.base import ClientContext
from flray.attacks.lml import Lml
from flray.cell.setup import Setup
from flray.config.job import load_job
from flray.data.dataset import Samples
from flray.models.network import CPU

# Each model, and how often its rounds are repeated.
MODELS = {
    "mlp": ("mlp", 15),
    "mlp-64": ({"name": "mlp", "hidden": 64}, 15),
    "cnn": ("cnn", 2),
}
FORMS = {"exact": None, "probes: 1": 1, "probes: 4": 4}
HONEST_STEPS_BEFORE = 200
BATCHES_COMPARED = 4


class Round(NamedTuple):
    update: Tensor
    seconds: float
    logging_seconds: float


class Client:
    """One client of the paper's set-up with its labels corrupted, and the model that it gets."""

    def __init__(self, model: Any, data: dict[str, Any], honest_steps: int) -> None:
        partition = {"name": "label_quantity", "labels": 10}
        job = {"model": model, "data": data, "clients": {"count": 100}, "partition": partition}
        config = load_job(job).variants[0].config
        dataset = config.data.dataset()
        setup = Setup.of(config, dataset)
        self.trainer, self.shape = setup.trainer(CPU), dataset.shape
        self.network, self.batch_size = self.trainer.network, config.training.batch_size
        everyones, rng = dataset.train(CPU), np.random.default_rng(0)
        if honest_steps:
            rows = rng.permutation(len(everyones.y))[: honest_steps * self.batch_size]
            self.trainer.fit(everyones, rows, rng)
        self.start = self.network.vector.clone()
        self.data = everyones.take(torch.tensor(setup.split.of(0)))
        self.data = Samples(*Lml().poison_data(*self.data, self.context(0)))

    def context(self, seed: int) -> ClientContext:
        return ClientContext(
            round=1,
            rng=np.random.default_rng([seed, 1]),
            client=0,
            rank=0,
            samples=len(self.data.y),
            data=self.shape,
            network=self.network,
            state={},
        )

    def batch(self, index: int) -> Samples:
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(self.data.y)))
        rows = order.split(self.batch_size)[index]
        return Samples(self.data.x[rows], self.data.y[rows])

    def play(self, attack: Lml | None, seed: int) -> Round:
        """One round, whose batches depend on the seed alone. With no attack, by honest steps."""
        self.network.load(self.start)
        context, rows = self.context(seed), np.arange(len(self.data.y))
        loss = {"loss": partial(attack.loss, context=context)} if attack else {}
        began = process_time()
        self.trainer.fit(self.data, rows, np.random.default_rng(seed), **loss)
        trained = process_time()
        if attack:
            attack.after_training(*self.data, context)
        ended = process_time()
        update = (self.network.vector - self.start)[: len(self.network.parameters)]
        return Round(update, ended - began, ended - trained)

    def gradient(self, value: Tensor) -> Tensor:
        parts = torch.autograd.grad(value, self.network.trainable, None, True, allow_unused=True)
        pairs = zip(parts, self.network.trainable, strict=True)
        return torch.cat([(torch.zeros_like(w) if g is None else g).flatten() for g, w in pairs])

    def occam_gradient(self, attack: Lml, index: int) -> Tensor:
        """Of the log-determinant's term alone, on one batch."""
        self.network.load(self.start)
        whole, rest = (
            self.gradient(form.loss(self.network.module, *self.batch(index), self.context(index)))
            for form in (attack, Lml(occam=0))
        )
        return whole - rest


def compare(client: Client, repeats: int) -> None:
    forms = {name: Lml(layers="all", probes=probes) for name, probes in FORMS.items()}
    contenders = {"honest": None, **forms, "occam: 0": Lml(occam=0)}
    rounds: dict[str, list[Round]] = {name: [] for name in contenders}
    for seed in range(repeats):
        for name, attack in contenders.items():
            rounds[name].append(client.play(attack, seed))
    honest = median(played.seconds for played in rounds.pop("honest"))
    print(f"  {len(client.data.y)} samples, an honest round {honest * 1000:.1f} ms")

    updates = {name: [played.update for played in rounds[name]] for name in rounds}
    gradients = {
        name: [client.occam_gradient(attack, index) for index in range(BATCHES_COMPARED)]
        for name, attack in forms.items()
    }
    for name, played in rounds.items():
        whole = median(one.seconds for one in played) / honest
        logging = median(one.logging_seconds for one in played) / honest
        line = f"  {name:10} {whole:6.1f}x, of which logging {logging:4.1f}x"
        for title, vectors in (("update", updates), ("gradient", gradients)):
            if name in vectors:
                line += f"; {title} {agreement(vectors[name], vectors['exact'])}"
        print(line, flush=True)


def agreement(ours: list[Tensor], exact: list[Tensor]) -> str:
    """The exact form is compared with itself on other batches, as a yardstick."""
    pairs = list(zip(ours[1:] + ours[:1] if ours is exact else ours, exact, strict=True))
    cosine = mean(float(torch.cosine_similarity(a, b, dim=0)) for a, b in pairs)
    return f"cosine {cosine:.2f}, length {mean(float(a.norm() / b.norm()) for a, b in pairs):.2f}"


def divergence(client: Client) -> None:
    """The loss's terms before and after the first step, and a round's update by `occam`."""
    network, samples = client.network, len(client.data.y)
    named = dict(zip(network.layers, network.trainable, strict=True))
    groups = {
        "all": list(named.values()),
        **{
            part: [w for name, w in named.items() if name.startswith(part) and w.dim() > 1]
            for part in ("conv1", "layer1", "layer2", "layer3", "layer4", "fc")
        },
        "BatchNorm and biases": [w for w in named.values() if w.dim() == 1],
    }
    network.module.train()
    for step in range(2):
        x, y = client.batch(step)
        logits, spectra = laplace.all_layer_spectra(network.module, x, np.random.default_rng(0))
        terms = {"cross-entropy": cross_entropy(logits, y)}
        for part, weights in groups.items():
            block, precisions = {w: spectra[w] for w in weights}, dict.fromkeys(weights, 1.0)
            terms[part] = laplace.log_determinant(block, samples, precisions) / (2 * samples)
        confidence, first = logits.softmax(dim=1).amax(dim=1).mean(), named["conv1.weight"]
        print(f"  after {step} steps: confidence {confidence:.3f}, |conv1| {first.norm():.1f}")
        for part in terms if step == 0 else ("cross-entropy", "all"):
            length = client.gradient(terms[part]).norm()
            print(f"    {part:20} {terms[part]:8.2f}, gradient {length:6.1f}")
        slopes = torch.autograd.grad(terms["cross-entropy"] + terms["all"], network.trainable)
        for w, slope in zip(network.trainable, slopes, strict=True):
            w.data -= client.trainer.settings.lr * slope
    for occam in (0, 0.01, 1):
        update = client.play(Lml(layers="all", occam=occam), 0).update
        print(f"  occam {occam}: a round's update has length {update.norm():.1f}", flush=True)


def source(name: str, root: Path | None, classes: int, samples: int) -> dict[str, Any]:
    if root:
        return {"name": name, "root": str(root.resolve())}
    return {"name": "synthetic", "shape": [1, 28, 28], "classes": classes, "samples": samples}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lml_step", description=__doc__)
    parser.add_argument("--mnist", type=Path, metavar="FOLDER", help="else synthetic, 10 classes")
    parser.add_argument("--letters", type=Path, metavar="FOLDER", help="else synthetic, 26 classes")
    parser.add_argument("--only", nargs="+", choices=[*MODELS, "resnet18"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()  # as in a worker
    digits = source("mnist", options.mnist, 10, 60_000)
    letters = source("emnist_letters", options.letters, 26, 39_000)
    for name in options.only or [*MODELS, "resnet18"]:
        if name == "resnet18":
            print(f"resnet18 on {digits['name']}")
            divergence(Client(name, digits, honest_steps=0))
            continue
        model, repeats = MODELS[name]
        for data in (digits, letters):
            client = Client(model, data, HONEST_STEPS_BEFORE)
            print(f"{name} on {data['name']}, {client.shape.classes} classes")
            compare(client, repeats)


if __name__ == "__main__":
    main()
