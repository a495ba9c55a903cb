"""Line plots against a grid's numeric axes, simulated time and bytes."""

import re
from math import inf, isnan

import pytest

from flray.report import svg
from flray.report.files import write_report
from flray.report.layout import arrange
from flray.report.progress import by_cost
from flray.report.series import series_of, uploads_matter
from flray.report.sweeps import sweeps
from flray.tasks.scores import Score, Scorecard
from tests.report.helpers import HOSTILE, history_of, run_of, seeds_of


def along(axis, labels, defenses=("fedavg", "median")):
    """The accuracy falls by 20 points from label to label, and its interval is 2.48 points."""
    return [
        run
        for defense in defenses
        for n, label in enumerate(labels)
        for run in seeds_of(
            "ipm", [0.89 - n / 5, 0.9 - n / 5, 0.91 - n / 5], defense, axes={axis: label}
        )
    ]


def plots_of(runs):
    return sweeps(arrange(history_of(runs)))


def test_a_numeric_axis_gets_a_line_for_each_defence_with_the_tables_interval():
    (plot,) = plots_of(along("clients.malicious", ["0.3", "0.1"]))
    assert (plot.subject, plot.title) == ("Accuracy (%) by clients.malicious", "attack=ipm")
    assert [line.label for line in plot.lines] == ["fedavg", "median"] and not plot.x.is_log
    found = [value for point in plot.lines[0].points for value in point]
    assert found == pytest.approx([0.1, 70, 67.516, 72.484, 0.3, 90, 87.516, 92.484], abs=1e-3)
    (low, high), _ = (line.dots for line in svg.lines(plot))
    assert float(low[0]) < float(high[0]) and float(low[1]) > float(high[1])


def test_a_number_inside_a_label_is_an_axis_too():
    labels = ["iid", *(f"dirichlet(alpha={alpha}, least=5)" for alpha in ("0.1", "1", "10.0"))]
    (plot,) = plots_of(along("partition", labels))
    assert plot.title == "attack=ipm, partition=dirichlet(least=5)"
    assert (plot.x.title, list(plot.x.ticks)) == ("partition.alpha", [0.1, 1, 10])
    assert plot.x.is_log and plot.x.share(1) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        ("model", ["mlp", "cnn"]),
        ("x", ["1"]),
        ("revision", "12"),
        ("x", ["A(code=1)", "A(code=2)"]),
    ],
)
def test_what_is_no_amount_gets_no_plot(axis, labels):
    assert not plots_of(along(axis, labels))


def test_many_defences_are_spread_over_plots_with_one_scale():
    plots = plots_of(along("x", "12", [f"d{n}" for n in range(20)]))
    assert [len(plot.lines) for plot in plots] == [6, 7, 7] and plots[0].y == plots[2].y


def test_a_line_does_not_pass_over_a_point_that_diverged_or_failed():
    card = Scorecard((Score("rmse", "lower"),))
    runs = [
        run_of("ipm", axes={"x": str(x)}, scorecard=card, summary={"rmse": error}, status=status)
        for x, (error, status) in enumerate(
            [(1, "finished"), (inf, "finished"), (2, "finished"), (1, "failed")]
        )
    ]
    (plot,) = plots_of(runs)
    assert [isnan(point.mean) for point in plot.lines[0].points] == [False, True, False, True]
    assert next(svg.lines(plot)).path.count("M") == 2
    assert plot.caption.endswith("Marked: fedavg at 1 (not finite) and fedavg at 3 (failed).")


def costly(code, seed, sent):
    curves = {"accuracy": {2: 0.5 + seed / 10, 3: 0.9}, "bytes/up": dict.fromkeys((1, 2, 3), sent)}
    curves["simulated_seconds"] = {1: 1 + seed, 2: 4 + 2 * seed, 3: 9}
    labels, summary = {"compression": code, "seed": str(seed)}, {"bytes_up": 3 * sent}
    return run_of(seed=seed, labels=labels, curves=curves, summary=summary, rounds=3)


COSTLY = [costly(code, seed, n) for code, n in (("none", 1e6), ("topk", 1e4)) for seed in (0, 1)]


def test_scores_against_simulated_time_and_all_bytes_so_far():
    by_time, by_bytes = by_cost(arrange(history_of(COSTLY)))
    assert by_time.lines[0].points[0] == pytest.approx((5, 55, 50, 60))
    spent = {line.label: [point.x for point in line.points] for line in by_bytes.lines}
    assert spent == {"compression=none": [2, 3], "compression=topk": [0.02, 0.03]}
    assert by_bytes.x.is_log


def test_bytes_are_read_only_where_they_differ():
    assert uploads_matter(COSTLY) and not uploads_matter(COSTLY[:2])
    run = run_of(metrics={"accuracy": 0.9, "simulated_seconds": 3})
    assert series_of(run, with_uploads=True) == ["accuracy", "simulated_seconds", "bytes/up"]


@pytest.mark.slow
def test_the_plots_are_on_the_page_and_in_pdfs_until_another_report_replaces_them(tmp_path):
    page = write_report(history_of(along("x.y", "12", [HOSTILE])), tmp_path, with_pdfs=True)
    assert 'class="band"' in page.read_text() and "<script" not in page.read_text()
    assert "{plot-accuracy-by-x-y.pdf}" in (tmp_path / "figures.tex").read_text()
    content = (tmp_path / "plot-accuracy-by-x-y.pdf").read_bytes()
    assert re.findall(rb"/MediaBox \[ 0 0 (\S+)", content) == [b"234"]
    write_report(history_of(COSTLY), tmp_path, with_pdfs=True)
    names = {path.stem.removeprefix("plot-accuracy-by-") for path in tmp_path.glob("plot-*")}
    assert names == {"simulated_seconds", "bytes"}
