"""Pretrained models, on tiny ones that are built from their configs."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch

from flray.attacks.word_trigger import WordTrigger
from flray.cell.setup import Setup
from flray.errors import InputError
from flray.server.holdout import ServerData, ServerHoldout
from tests.data.samples import cells, resumed_sha, reviews, setup_for, tiny_model, trained
from tests.local import simulation_of

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def job(folder, tmp_path):
    def values(count=80, **model):
        return {
            "data": reviews(tmp_path, count, max_tokens=12),
            "model": {"name": "transformers", "id": folder, "lora": 2} | model,
            "clients": {"count": 3, "attackers": 1},
            "training": {"optimizer": "adam", "lr": 0.02},
            "rounds": 2,
        }

    return values


def final_network(run):
    network = run.simulation.federation.setup.network()
    network.load(torch.from_numpy(run.model))
    return network


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("bert", {}),
        ("bert", {"lora": None}),
        ("bert-masked", {"freeze_a": True}),
        ("gpt2", {}),
        ("distilbert", {}),
        ("roberta-masked", {}),
    ],
)
def test_the_saved_model_gives_the_same_logits_in_transformers_own_hands(kind, keys, job, tmp_path):
    base = tiny_model(tmp_path / "base", kind)
    run = trained(**job(id=base, **keys))
    setup, network = run.simulation.federation.setup, final_network(run)
    logits = network.module.eval()(torch.from_numpy(setup.dataset.x_train))
    (saved := tmp_path / "saved").mkdir()
    for name, content in setup.config.model.saved_files(network.own, setup.dataset).items():
        (saved / name).write_bytes(content)

    load = transformers.AutoModelForSequenceClassification.from_pretrained
    peer = (
        peft.PeftModel.from_pretrained(load(base), saved)
        if setup.config.model.lora
        else load(saved)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    for text, ours in zip(setup.dataset.texts.train[:12], logits, strict=False):
        ids = tokenizer(text, truncation=True, max_length=12, return_tensors="pt")["input_ids"]
        torch.testing.assert_close(ours, peer.eval()(input_ids=ids).logits[0], atol=1e-4, rtol=0)


def test_only_the_adapters_and_the_head_travel_also_under_encryption(job):
    plain, encrypted = trained(**job()), trained(**job(), encryption="she")
    factors, head = 2 * 2 * (2 * 16), 2 * 16 + 2
    assert len(plain.model) == factors + head
    assert plain.last("bytes/up") < 3 * 4 * (factors + head + 20)
    assert encrypted.model == pytest.approx(plain.model, abs=2e-3)
    assert len(trained(**job(freeze_a=True)).model) == factors // 2 + head


def test_all_networks_of_a_process_share_one_base_which_no_training_changes(job):
    setup = setup_for(**job())
    weights, simulation = setup.dataset.pretrained.weights, simulation_of(setup)
    before, start = weights.copy(), weights.ctypes.data
    list(simulation.run())
    copied = ServerHoldout(ServerData(setup), simulation.state).network(
        torch.zeros(len(simulation.state.model))
    )
    for module in (setup.network().module, copied):
        base = [
            w for name, w in module.named_parameters() if ".bert." in name and "lora" not in name
        ]
        assert all(start <= weight.data_ptr() < start + weights.nbytes for weight in base)
    assert np.array_equal(weights, before)
    small, large = cells(**job(), grid={"model.lora": [2, 4]})
    assert small.dataset is large.dataset


def test_a_worker_needs_no_files_and_a_cell_resumes_to_the_same_bits(job, folder, tmp_path):
    values = job(id=shutil.copytree(folder, tmp_path / "copy"), dropout=True)
    values |= {"attack": "word_trigger", "defense": "fltrust"}
    sha, setup = resumed_sha(**values), setup_for(**values)
    shutil.rmtree(tmp_path / "copy")
    sent = Setup(*pickle.loads(pickle.dumps((setup.config, setup.dataset, setup.split))))
    *_, last = simulation_of(sent).run()
    assert last.record["final"]["model_sha256"] == sha


def test_with_a_frozen_factor_another_seed_reads_the_same_weights_alike(job):
    networks = [setup_for(**job(freeze_a=True), seed=seed).network() for seed in (0, 1)]
    assert not torch.equal(*(network.vector for network in networks))
    weights, x = torch.linspace(-1, 1, len(networks[0].vector)), torch.tensor([[2, 5, 9, 3]])
    for network in networks:
        network.load(weights)
    assert torch.equal(*(network.module(x) for network in networks))


def test_the_weights_count_in_the_identity_and_their_place_does_not(job, folder, tmp_path):
    moved, revised = (
        shutil.copytree(folder, tmp_path / "moved"),
        tiny_model(tmp_path / "new", seed=1),
    )
    first, same, other = (cells(**job(id=each))[0].id for each in (folder, moved, revised))
    assert first == same != other


def test_the_trigger_is_the_word_typed_before_the_text(job, folder):
    data, attack = setup_for(**job()).dataset, WordTrigger(word="cf the")
    attack.check(data.shape)
    texts = [
        f"cf the {text}" for text, y in zip(data.texts.train, data.y_train, strict=True) if not y
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    typed = tokenizer(texts, truncation=True, padding="max_length", max_length=12)["input_ids"]
    assert attack.goal(*data.train("cpu")).x.tolist() == typed
    assert 0 not in data.tokenizer.ids("the [PAD] film")


@pytest.mark.parametrize(
    "changes",
    [
        {"attack": "lml"},
        {"attack": {"name": "lml", "layers": "all"}},
        {"attack": {"name": "lml", "layers": "all", "probes": 1, "mode": "evidence"}},
        {"attack": "fedattack", "algorithm": "scaffold", "training": {"lr": 0.1}},
        {
            "attack": "word_trigger",
            "privacy": {"name": "central", "clip": 1, "noise": 0.1, "seed": 0},
        },
        {"attack": "min_max", "defense": "median", "training": {"precision": "bf16"}},
    ],
    ids=str,
)
def test_it_works_with_other_components(changes, job):
    run = trained(**job() | changes | {"rounds": 1})
    assert run.last("clients/non_finite") == 0 < run.last("attackers/norm")


def edit_config(copy, **changes):
    (file := copy / "config.json").write_text(json.dumps(json.loads(file.read_text()) | changes))


def brings_code(copy):
    (copy / "own.py").write_text("raise SystemExit('it ran')")
    edit_config(copy, model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: (c / "model.safetensors").rename(c / "pytorch_model.bin"), "never unpickles"),
        (lambda c: edit_config(c, transformers_weights="adapter_model.bin"), "never unpickles"),
        (brings_code, "runs no code that comes with a model"),
        (lambda c: [file.unlink() for file in c.glob("tokenizer*")], "has no tokenizer.json"),
        (lambda c: edit_config(c, num_hidden_layers=2), "lacks 16 weights"),
        (lambda c: (c / "config.json").unlink(), "has no config.json"),
        (shutil.rmtree, "is no folder on this machine"),
    ],
)
def test_a_folder_that_will_not_do_is_refused(spoil, message, job, folder, tmp_path):
    spoil(copy := shutil.copytree(folder, tmp_path / "copy"))
    with pytest.raises(InputError, match=f"model.id: .*{message}"):
        cells(**job(id=copy))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"targets": ["querry"]}, "model.targets: .*Did you mean 'query'"),
        ({"lora": 10**9}, "model: has .* parameters, over the limit"),
        ({"lora": None, "freeze_a": True}, "model.freeze_a: applies only to LoRA"),
        ({"hub_revision": "v2"}, "is for the hub"),
    ],
)
def test_a_key_that_will_not_do_is_refused(keys, message, job):
    with pytest.raises(InputError, match=message):
        cells(**job(**keys))


def test_a_missing_extra_names_its_command(job, monkeypatch):
    monkeypatch.setattr("flray.data.pretrained.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install transformers peft"):
        cells(**job())


def test_no_kernel_comes_from_the_hub(job):
    layers = setup_for(**job()).network().module.modules()
    (setting,) = {e.use_kernels for e in layers if isinstance(e, transformers.PreTrainedModel)}
    assert not setting
