"""Labels that are amounts are told from labels that are numbered classes."""

import numpy as np
import pytest

from flray.data.labels import sign_of_amounts

AMOUNTS = {
    "a bell": lambda rng: rng.normal(150, 40, 500).round(),
    "ages": lambda rng: rng.integers(18, 80, 3000),
    "marks out of 20": lambda rng: rng.normal(11, 4, 400).round().clip(0, 20),
    "marks out of 100": lambda rng: rng.normal(55, 20, 1000).round().clip(0, 100),
    "counts": lambda rng: rng.poisson(6, 2000),
    "counts with a long tail": lambda rng: rng.geometric(0.15, 2000),
    "round prices": lambda rng: 500 * rng.integers(2, 40, 2000),
    "few rows of each": lambda rng: rng.integers(0, 300, 600),
    "halves": lambda rng: rng.integers(1, 6, 100) / 2,
    "dollars": lambda rng: [f"${n:,}" for n in rng.integers(900, 1200, 500)],
}
CLASSES = {
    "ratings": lambda rng: rng.binomial(4, 0.7, 500) + 1,
    "62 drawn alike": lambda rng: rng.integers(62, size=1000),
    "100 of one size": lambda rng: np.arange(400) % 100,
    "26 from 1": lambda rng: rng.integers(1, 27, 2000),
    "43 uneven": lambda rng: rng.choice(43, 5000, p=rng.dirichlet(np.full(43, 2))),
    "frequent digits, uneven letters": lambda rng: np.repeat(
        np.arange(62), np.r_[np.full(10, 350), rng.lognormal(4, 0.8, 52).astype(int) + 20]
    ),
    "codes of products": lambda rng: rng.choice(rng.choice(3000, 27), 2000),
    "numbered by size": lambda rng: np.repeat(range(50), (500 * 0.92 ** np.arange(50)).astype(int)),
    "numbered words": lambda rng: [f"{n % 3}.{n} {chr(65 + n % 26)}ats" for n in range(40)],
    "words": lambda rng: [f"class {n}" for n in rng.poisson(9, 500)],
}


def sign(labels, target=""):
    values, counts = np.unique(labels, return_counts=True)
    return sign_of_amounts(list(map(str, values.tolist())), counts, target)


@pytest.mark.parametrize("kind", AMOUNTS | CLASSES)
def test_amounts_are_told_from_classes(kind):
    draw = (AMOUNTS | CLASSES)[kind]
    found = [bool(sign(draw(np.random.default_rng(seed)))) for seed in range(20)]
    assert found == [kind in AMOUNTS] * 20


def test_the_columns_name_decides_where_the_counts_cannot():
    even = np.random.default_rng(0).integers(101, size=3000)
    assert sign(even, "ExamScore") == "101 different numbers, from 0 to 100"
    assert sign(even, "age_group") is None
    assert sign(even % 5, "score") is None
    assert sign(even + 100)
    assert sign(even + 100, "class_id") is None
    assert sign(np.random.default_rng(0).integers(5000, size=500), "label")
