from math import nan

import pytest

from flray.errors import InputError
from flray.report import curves
from flray.report.estimates import Estimate, estimate
from flray.report.layout import arrange
from flray.report.maps import heat_maps
from flray.report.quantities import DETECTION, headline_quantity, quantities
from flray.report.ranking import ranking
from flray.report.standings import Order, standings
from flray.tasks.scores import CLASSIFICATION, Score, Scorecard
from tests.report.helpers import history_of, lines_of, run_of, seeds_of


def numbers(line, key):
    return [float(line[key + part] or nan) for part in ("", "_ci95", "_seeds")]


def near(*values):
    return pytest.approx(values, abs=1e-5, nan_ok=True)


def ranked(runs):
    facets = arrange(history_of(runs))
    maps = [each for q in quantities(facets) for each in heat_maps(q, facets)]
    found = ranking(Order(facets[0]), maps)
    return {row[1]: dict(zip(found.head, row, strict=True)) for row in found.rows}


def test_the_interval_is_students():
    # s = 0.1, and t(0.975, 2) = 4.30265: 4.30265 x 0.1 / sqrt(3).
    (line,) = lines_of(seeds_of("none", [0.7, 0.8, 0.9]))
    assert numbers(line, "accuracy") == near(0.8, 0.248414, 3)
    # s = sqrt(2.5), and t(0.975, 4) = 2.77645.
    assert estimate(dict(enumerate([1, 2, 3, 4, 5]))).margin == pytest.approx(1.96324, abs=1e-5)


def test_two_seeds_have_no_interval():
    assert estimate({0: 0.25, 1: 0.75}) == Estimate(0.5, None, 2)


def test_the_loss_is_paired_by_seed_and_not_by_position():
    # Losses of 0.10, 0.11 and 0.12 have s = 0.01, though the seeds themselves differ by 0.1.
    attacked = seeds_of("ipm", [0.60, 0.69, 0.78])[::-1]
    clean, line = lines_of(seeds_of("none", [0.7, 0.8, 0.9]) + attacked)
    assert numbers(line, "accuracy_loss") == near(0.11, 0.0248414, 3)
    assert clean["accuracy_loss"] == ""


def test_a_seed_without_its_pair_is_left_out_of_the_loss():
    clean = [*seeds_of("none", [0.7, 0.8]), run_of("none", seed=2, status="failed")]
    _, line = lines_of(clean + seeds_of("ipm", [0.6, 0.5, 0.0]))
    assert numbers(line, "accuracy_loss") == near(0.2, nan, 2)
    assert line["accuracy_seeds"] == "3"
    assert line["notes"] == "2 of 3 seeds; baseline 1 failed"


def test_the_baseline_has_the_same_defence_and_facet():
    clean = {("a", "1"): 0.9, ("b", "1"): 0.8, ("a", "2"): 0.7, ("b", "2"): 0.6}
    runs = [
        run_of(attack, defense, accuracy=0.5 if attack == "ipm" else value, axes={"x": x})
        for attack in ("ipm", "none")
        for (defense, x), value in clean.items()
    ]
    lines = [line for line in lines_of(runs) if line["attack"] == "ipm"]
    losses = {(line["defense"], line["x"]): float(line["accuracy_loss"]) for line in lines}
    assert losses == pytest.approx({key: value - 0.5 for key, value in clean.items()})


@pytest.mark.parametrize("status", ["failed", "unfinished", "not_applicable"])
def test_a_cell_that_did_not_finish_is_in_no_mean(status):
    word = status.replace("_", " ")
    (some,) = lines_of([run_of(accuracy=0.5), run_of(seed=1, accuracy=0.9, status=status)])
    assert (some["accuracy"], some["notes"]) == ("0.5", f"1 of 2 seeds; 1 {word}")
    (none,) = lines_of([run_of(status=status)])
    assert (none["accuracy"], none["notes"]) == ("", word)


def test_diverged_and_clipped_cells_count_and_are_marked():
    runs = [run_of(accuracy=0.1, flags=("diverged", "clipped")), run_of(seed=1, flags=("clipped",))]
    (line,) = lines_of(runs)
    assert (line["accuracy"], line["notes"]) == ("0.5", "1 diverged; clipped")


def test_a_value_that_is_not_finite_counts_as_the_worst_headline_or_else_as_a_missing_seed():
    runs = [run_of(seed=n, accuracy=v, summary={"auc": v}) for n, v in enumerate([0.5, nan])]
    (line,) = lines_of(runs)
    assert (line["accuracy"], line["accuracy_seeds"]) == ("0.25", "2")
    assert (line["auc"], line["auc_seeds"]) == ("0.5", "1")


def test_an_error_that_diverged_with_and_without_the_attack_has_no_harm():
    card = Scorecard((Score("rmse", "lower"),))
    runs = [run_of(attack, scorecard=card, summary={"rmse": nan}) for attack in ("none", "ipm")]
    _, line = lines_of(runs)
    assert (line["rmse"], line["rmse_loss"], line["notes"]) == ("inf", "", "not finite")


def test_the_clean_rate_is_of_the_probe_with_the_same_spec():
    one, two, three = ({"name": "badnets", "target": n} for n in (1, 2, 3))
    probes = {"probe/badnets": one, "probe/badnets-2": two}
    runs = [run_of(goals=probes, summary={"probe/badnets": 0.01, "probe/badnets-2": 0.02})]
    runs += [
        run_of(str(spec), goals={"success_rate": spec}, summary={"success_rate": 0.75})
        for spec in (two, one, three)
    ]
    rates = [(line["success_rate"], line["clean_rate"]) for line in lines_of(runs)]
    assert rates == [("", ""), ("0.75", "0.02"), ("0.75", "0.01"), ("0.75", "")]


def test_detection_and_cost():
    summary = {"attackers_rejected": 0.75, "honest_rejected": 0.25, "seconds": 3, "bytes_up": 800}
    (line,) = lines_of([run_of("ipm", summary=summary)])
    keys = ("attackers_rejected", "honest_rejected", "seconds_a_round", "bytes_up_a_round")
    assert [float(line[key]) for key in keys] == [0.75, 0.25, 1.5, 400]


def test_a_defence_that_rejects_nobody_has_no_precision_and_catches_nobody():
    summary = {"attackers_rejected": 0, "honest_rejected": 0, "detection_auc": 0.5}
    summary |= {"rounds_until_caught": 2, "never_caught": 1}
    (facet,) = arrange(history_of([run_of("ipm", summary=summary)]))
    found = [quantity.measure(facet.groups[0]) for quantity in DETECTION]
    assert [each.text(CLASSIFICATION.headline) for each in found] == [
        *("none rejected", "0.0", "50.0", "never", "0.0")
    ]


def test_defences_are_ranked_by_their_worst_attack():
    results = {"fedavg": (0.9, 0.1, 0.8), "krum": (0.5, 0.7, 0.6)}
    table = ranked(
        [
            run_of(attack, defense, accuracy=value)
            for defense, values in results.items()
            for attack, value in zip(("none", "ipm", "alie"), values, strict=True)
        ]
    )
    shown = [
        (name, row["under attack"], row["lowest accuracy (%)"].value, row["points lost"].value)
        for name, row in table.items()
    ]
    assert shown == [("krum", "alie", "60.0", "-10.0"), ("fedavg", "ipm", "10.0", "80.0")]


def test_the_score_without_attack_is_that_of_the_worst_cases_own_settings():
    runs = [
        run_of(attack, defense, accuracy=score, settings={"model": model})
        for defense in ("a", "b")
        for model, scores in (("cnn", (0.9, 0.8)), ("mlp", (0.7, 0.3)))
        for attack, score in zip(("none", "ipm"), scores, strict=True)
    ]
    for run in runs:
        run.labels["case"] = f"{run.labels.pop('attack')} {run.settings['model']}"
    row = ranked(runs)["a"]
    assert (row["under case"], row["no attack (%)"].value) == ("ipm mlp", "70.0")


def test_the_worst_backdoor_is_the_most_successful():
    runs = [
        run_of(name, goals={"success_rate": name}, summary={"success_rate": rate})
        for name, rate in (("dba", 0.2), ("badnets", 0.6))
    ]
    row = ranked(runs)["fedavg"]
    assert (row["of attack"], row["highest success (%)"].value) == ("badnets", "60.0")


@pytest.mark.parametrize("statuses", [[], ["failed"] * 3, ["finished", "failed", "failed"]])
def test_a_defence_gets_no_rank_for_dodging_an_attack(statuses):
    runs = seeds_of("alie", [0.9, 0.91, 0.92]) + seeds_of("alie", [0.8, 0.82, 0.81], "krum")
    runs += seeds_of("mpaf", [0.7, 0.72, 0.71], "krum")
    runs += [run_of("mpaf", seed=seed, status=status) for seed, status in enumerate(statuses)]
    table = ranked(runs)
    assert [(name, row["rank"]) for name, row in table.items()] == [("krum", "1"), ("fedavg", "–")]
    assert "1 of 2 attacks complete" in table["fedavg"]["lowest accuracy (%)"].notes


def test_two_seeds_give_no_ranks():
    runs = seeds_of("alie", [0.1, 0.1]) + seeds_of("alie", [0.8, 0.9], "krum")
    runs += seeds_of("ipm", [0, 0.1, 0]) + seeds_of("ipm", [0.9] * 3, "krum")
    (facet,) = arrange(history_of(runs))
    assert [(e.defense, e.rank) for e in standings(facet)] == [("krum", None), ("fedavg", None)]


def test_a_worst_case_says_when_attacks_are_missing():
    row = ranked([run_of("ipm"), run_of("alie", status="unfinished")])["fedavg"]
    assert row["lowest accuracy (%)"].notes == ("1 of 2 attacks complete",)


@pytest.mark.parametrize(
    ("axes", "rows", "columns", "title"),
    [
        ([], "attack", "defense", ""),
        (["seed"], "attack", "defense", ""),
        (["x", "defense", "attack", "y"], "attack", "defense", "x=v, y=v"),
        (["attack.name", "defense.name"], "attack", "defense", ""),
        (["attack", "encryption"], "attack", "encryption", ""),
        (["defense", "attack.poison"], "attack.poison", "defense", ""),
        (["x", "y", "z"], "x", "y", "z=v"),
    ],
)
def test_the_axes_take_their_places(axes, rows, columns, title):
    (facet,) = arrange(history_of([run_of(labels=dict.fromkeys(axes, "v"))]))
    assert (facet.row_axis, facet.column_axis, facet.title) == (rows, columns, title)


def test_cells_that_cannot_be_told_apart_are_never_averaged():
    with pytest.raises(InputError, match="same labels"):
        arrange(history_of([run_of(accuracy=0.1), run_of(accuracy=0.9)]))


def test_tiles_are_in_per_cent():
    (drawn,) = heat_maps(
        headline_quantity(CLASSIFICATION.headline),
        arrange(history_of(seeds_of("none", [0.7, 0.8, 0.9]))),
    )
    ((_, (tile,)),) = drawn.rows
    assert (tile.value, tile.margin) == ("80.0", "+20.0/-24.8")


def test_a_long_curve_is_thinned_but_keeps_a_collapse():
    points = [(round, 0.1 if round == 4321 else 0.9) for round in range(1, 10_001)]
    kept = curves.thinned(points)
    assert len(kept) <= 2 * curves.MOST_BUCKETS + 2
    assert {points[0], (4321, 0.1), points[-1]} <= set(kept)


def test_a_ruined_error_does_not_flatten_the_other_curves():
    scorecard = Scorecard((Score("rmse", better="lower"),))
    runs = [
        run_of(
            attack, scorecard=scorecard, summary={"rmse": last}, curves={"rmse": {1: 2, 2: last}}
        )
        for attack, last in (("none", 1.0), ("ipm", 1e12))
    ]
    (facet,) = arrange(history_of(runs))
    assert curves.score_range(facet) == (0, 20)
    lines = [chart.headline[0].points for chart in curves.charts([facet]).values()]
    assert lines == ["200,360 400,380", "200,360 400,0"]
