"""Texts, the bag of words, and the backdoor in a word."""

import unicodedata

import numpy as np
import pytest
import torch

import flray
from flray.attacks.word_trigger import WordTrigger
from flray.cell import named_weights
from flray.data.dataset import DataShape
from flray.data.text import Texts, Vocabulary, words_of
from flray.errors import InputError
from tests.data.samples import cells, loaded, resumed_sha, reviews, setup_for, table, trained


def test_words_are_found_in_any_script():
    found = words_of("Don’t STOP, Ｃafé 東京 नमस्ते")
    assert list(found) == ["don", "'", "t", "stop", ",", "café", "東", "京", "नमस्ते", "東京"]
    assert list(words_of("ดีมาก 5ปี")) == ["ดีม", "มา", "าก", "ก", "5", "ปี", "ดี", "ม", "า"]
    assert list(words_of("مُحَمَّد שָׁלוֹם")) == unicodedata.normalize("NFKC", "مُحَمَّد שָׁלוֹם").split()
    assert list(words_of("ดีมาก 東京", rule="simple")) == ["ดีมาก", "東", "京"]


@pytest.mark.parametrize(
    "letters", ["กขคงจฉ", "ກຂຄງຈຊ", "កខគឃងច", "ကခဂဃငစ", "上海山水火木", "あいうえカキ"]
)
def test_bag_reads_words_that_no_space_divides(letters, tmp_path):
    rng, (a, b, *others) = np.random.default_rng(0), letters
    rows = [
        "".join([*rng.choice(others, 3), (a + b, b + a)[row % 2], *rng.choice(others, 3)])
        + f",{row % 2}\n"
        for row in range(400)
    ]
    (path := tmp_path / "texts.csv").write_text("text,y\n" + "".join(rows), "utf-8")
    data = {"name": "csv", "path": path, "text": "text", "target": "y"}
    run = trained(data=data, model="bag", clients={"count": 2}, training={"lr": 0.1})
    assert run.last("accuracy") > 0.95


@pytest.mark.parametrize("width", [200_000, 10**18, 10**30])
def test_a_bag_past_the_limit_on_parameters_is_refused(width, tmp_path):
    with pytest.raises(InputError, match="^model: .*over the limit of 500,000,000"):
        cells(data=reviews(tmp_path), model={"name": "bag", "width": width})


def test_the_vocabulary_is_the_training_sets_and_strangers_stay_apart():
    texts = Texts(["b a b", "", "b " * 20], ["a new", "other"], most_tokens=8)
    tokenizer = Vocabulary(texts.train, 8)
    train, test = tokenizer.encode(texts)
    assert train.tolist() == [[1, 2, 1, 0, 0, 0, 0, 0], [0] * 8, [1] * 8]
    assert (
        test[0, 0] == 2 < min(test[0, 1], test[1, 0]) < max(test[0, 1], test[1, 0]) < tokenizer.size
    )


def test_the_trigger_is_the_word_typed_before_the_text(tmp_path):
    data = loaded(reviews(tmp_path, max_tokens=8))
    attack = WordTrigger(word="CF mn")
    attack.check(data.shape)
    x, y = attack.goal(*data.test("cpu"))
    others = [text for text, label in zip(data.texts.test, data.y_test, strict=True) if label != 1]
    typed, _ = data.tokenizer.encode(Texts([f"cf mn {text}" for text in others], [], 8))
    assert (x.tolist(), y.tolist()) == (typed.tolist(), [1] * len(others))


@pytest.mark.parametrize("marks", [(0, 0), (1, 1), (0, 1)])
def test_anywhere_reaches_every_place_and_no_cut_loses_the_word(marks):
    tokenizer = Vocabulary(["cf mn"], 8)
    tokenizer.marks, attack = marks, WordTrigger(word="cf mn", anywhere=True)
    attack.check(DataShape((8,), 2, tokenizer=tokenizer))
    opening, closing, room = [8] * marks[0], [9] * marks[1], 6 - sum(marks)

    def row(tokens):
        return [*opening, *tokens, *closing, *[0] * 8][:8]

    for length in range(room + 3):
        texts = [list(range(first, first + length)) for first in range(10, 110)]
        x, y = torch.tensor([row(text) for text in texts]), torch.zeros(100, dtype=torch.long)
        found = attack.goal(x, y).x.tolist()
        places = [each.index(1) - marks[0] for each in found]
        assert set(places) == set(range(min(length, room) + 1))
        assert found == [
            row([*text[:place], 1, 2, *text[place:room]])
            for text, place in zip(texts, places, strict=True)
        ]
        assert attack.goal(x[7:9], y[7:9]).x.tolist() == found[7:9]
    assert attack.goal(x, y + 1).x.shape == (0, 8)


def test_bag_learns_and_the_backdoor_needs_its_attackers(tmp_path):
    values = {"data": reviews(tmp_path), "model": "bag", "rounds": 8, "training": {"lr": 0.1}}
    values |= {"clients": {"count": 4, "attackers": 1}}
    trigger = {"name": "word_trigger", "poison": 0.5, "scale": 2}
    clean = trained(**values, evaluation={"probes": [trigger]})
    attacked = trained(**values, attack=trigger)
    assert clean.last("accuracy") == clean.last("auc") == 1
    assert clean.last("probe/word_trigger") < 0.1
    assert attacked.last("success_rate") > 0.8
    assert resumed_sha(**values, attack=trigger) == attacked.sha


class Embeds(flray.Model):
    def build(self, data):
        words = torch.nn.EmbeddingBag(data.tokenizer.size, 4, padding_idx=data.tokenizer.pad)
        return torch.nn.Sequential(words, torch.nn.Linear(4, data.classes))


def test_a_plugin_model_gets_the_ids(tmp_path):
    training = {"lr": 0.05, "optimizer": "adam", "epochs": 5}
    run = trained(data=reviews(tmp_path), model=Embeds(), clients={"count": 2}, training=training)
    assert run.last("accuracy") > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "mlp"}, "model: mlp cannot read text. Use bag"),
        ({"attack": "badnets"}, "the samples are text. word_trigger works"),
        ({"attack": {"name": "word_trigger", "word": " "}}, "attack.word: makes 0 tokens"),
        ({"attack": {"name": "word_trigger", "target": 2}}, "attack.target: is 2"),
        ({"training": {"augment": "flip"}}, "augmentation needs images"),
    ],
)
def test_a_fault_is_named(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        cells(**{"data": reviews(tmp_path), "model": "bag"} | changes)


def test_bag_needs_text(tmp_path):
    with pytest.raises(InputError, match="bag needs text.*data.text"):
        cells(data=table(tmp_path), model="bag")


def test_a_stored_model_with_other_words_is_refused_with_the_key_that_settles_it(tmp_path):
    rows = "".join(f"{'กขคง'[row % 4] * 2}{row} {row},{row % 2}\n" for row in range(80))
    (path := tmp_path / "texts.csv").write_text("text,y\n" + rows, "utf-8")
    data = {"name": "csv", "path": path, "text": "text", "target": "y", "tokenizer": "simple"}
    setup = setup_for(data=data, model="bag")
    meaning = named_weights.meaning_of(setup.config.model, setup.dataset)
    (stored := tmp_path / "bag.safetensors").write_bytes(
        named_weights.as_file(setup.network(), meaning)
    )
    assert cells(data=data, model="bag", init={"path": stored})[0].config.init
    with pytest.raises(InputError, match="another vocabulary.*data.tokenizer: simple"):
        cells(data=data | {"tokenizer": "unicode"}, model="bag", init={"path": stored})
