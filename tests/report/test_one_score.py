"""Every table gives the same cells the same number, and says what it is."""

import re
from html import unescape

import pytest

import flray
from flray.cli.tables import print_results
from flray.report.estimates import STATISTIC, rounded
from flray.report.files import overview, write_report
from tests.report.helpers import history_of, lines_of, seeds_of


def test_the_terminal_python_and_every_file_agree(tmp_path, capsys):
    runs = seeds_of("ipm", [0.4, 0.5, 0.6]) + seeds_of("ipm", [0.1, 0.2, 0.3], "krum")
    results = flray.Results(
        flray.Result(
            run_id=None,
            status="finished",
            cell=run.labels,
            metrics={"accuracy": 0.999},  # of the last round alone
            summary=run.summary,
            scorecard=run.scorecard,
        )
        for run in runs
    )
    print_results(results)
    write_report(history_of(runs), tmp_path)
    texts = [capsys.readouterr().out, results.table().to_string(), overview(history_of(runs))]
    page = unescape(re.sub("<[^>]*>", "", (tmp_path / "report.html").read_text()))
    texts += [page, (tmp_path / "table.md").read_text()]
    for text in texts:
        assert "50.0 ± 24.8" in text and "20.0 +24.8/-20.0" in text and "99.9" not in text
        assert STATISTIC in text.lower() and "ccuracy (%)" in text
    latex = (tmp_path / "table.tex").read_text()
    assert r"50.0 \pm 24.8" in latex and r"95\% confidence interval" in latex
    line = lines_of(runs)[0]
    assert [float(line[k]) for k in ("accuracy", "accuracy_ci95")] == pytest.approx([0.5, 0.248414])
    assert "95% confidence interval" in line["statistic"]
    assert results.to_frame()["summary/accuracy"].tolist()[:3] == [0.4, 0.5, 0.6]


def test_large_numbers_stay_short():
    texts = [rounded(value, "z.4g") for value in (0.0012345, 9999.6, 250_000.4, -3e30)]
    assert texts == ["0.001234", "10,000", "250,000", "-3e+30"]
