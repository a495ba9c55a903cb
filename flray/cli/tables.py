"""Prints the table that ends a run. However large the grid, it fits on one screen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from flray.labels import value_label
from flray.report import over_seeds, readings
from flray.report.estimates import METHOD, RUNS_SCORE, number, with_unit
from flray.report.layout import Group
from flray.report.records import CellRecord
from flray.results import Results, as_records
from flray.tasks.scores import Score

WIDTH_OF_A_LOG = 200
MOST_CELLS_LISTED, MOST_ROWS, MOST_COLUMNS = 12, 16, 8


def print_results(results: Results) -> None:
    console, runs = Console(), as_records(results)
    groups = over_seeds.groups_of(runs)
    if len(results) <= MOST_CELLS_LISTED:
        print_table(console, *_cell_by_cell(results, runs))
        has_seeds = len(groups) < len(results)
        if has_seeds:
            print_table(console, *over_seeds.rows_of(groups))
        console.out(METHOD if has_seeds else RUNS_SCORE, highlight=False)
    else:
        for rows, caption in _summaries(groups):
            print_table(console, *rows)
            console.out(caption + METHOD, highlight=False)
        console.out(f"{len(results)} cells: {over_seeds.counts(runs)}.", highlight=False)
    for line in _findings(results):
        console.out(line, highlight=False)
    if any(result.run_id for result in results):
        console.out(f"Open the runs in MLflow {_where()}", highlight=False)


def print_table(console: Console, head: Sequence[str], *rows: Sequence[str]) -> None:
    """Columns of numbers are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for place, title in enumerate(head):
        is_numeric = all(row[place][:1] in "+-<.0123456789" for row in rows)
        table.add_column(Text(title), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    if not console.is_terminal:
        console.width = WIDTH_OF_A_LOG
    console.print(table)
    console.line()


def _findings(results: Results) -> Iterator[str]:
    """What each search has found, if that fits on the screen."""
    found = [(each.cell, each.finding) for each in results if each.finding]
    for cell, finding in found if len(found) <= MOST_CELLS_LISTED else ():
        label = ", ".join(map(value_label, cell.values()))
        yield " ".join([*[f"{label}:"] * bool(label), finding.sentence, *finding.doubts])
    if found:
        yield (
            "Each search's run has its finding, and a replay.yaml that plays it again. A failed "
            "search is no proof of robustness."
        )


def _where() -> str:
    from flray.home import flray_home
    from flray.tracking.addresses import is_server, without_password
    from flray.tracking.store import tracking_uri

    uri = tracking_uri(flray_home())
    return f"at {without_password(uri)}" if is_server(uri) else "with: flray ui"


def _cell_by_cell(results: Results, runs: list[CellRecord]) -> list[list[str]]:
    scores = over_seeds.scores_of(runs, lambda score: score.in_terminal)
    head = [*runs[0].labels, *(with_unit(score.name, score) for score in scores)]
    rows = [[*head, "seconds", "status"]]
    for result, run in zip(results, runs, strict=True):
        numbers = (_own(run, score) for score in scores)
        seconds = f"{sum(result.round_seconds):.1f}" if result.round_seconds else ""
        status = ", ".join([result.status, *result.flags]).replace("_", " ")
        rows.append([*run.labels.values(), *numbers, seconds, status])
    return rows


def _own(run: CellRecord, score: Score) -> str:
    if (value := run.summary.get(score.name)) is None:
        return ""
    counted = run.scorecard.for_mean(score.name, value)
    return number(value if counted is None else counted, score)


def _summaries(groups: list[Group]) -> Iterator[tuple[list[list[str]], str]]:
    """Rows and a caption. A large grid gets a table for each headline score that it has."""
    if len(groups) <= MOST_ROWS:
        yield over_seeds.rows_of(groups), ""
        return
    for score in dict.fromkeys(group.headline for group in groups):
        yield _summary([group for group in groups if group.headline == score], score)


def _summary(groups: list[Group], score: Score) -> tuple[list[list[str]], str]:
    axes = list(groups[0].labels)
    across = "defense" if "defense" in axes else axes[-1]
    axes.remove(across)
    columns = list(dict.fromkeys(group.labels[across] for group in groups))
    found = {group: readings.headline(group) for group in groups}
    lines: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for group, reading in found.items():
        text = reading.estimate.text(score) if reading.estimate else ""
        line = lines[tuple(group.labels[axis] for axis in axes)]
        line[group.labels[across]] = text + "*" * bool(reading.notes)
    if len(columns) <= MOST_COLUMNS and len(lines) <= MOST_ROWS:
        rows = [[*side, *(line.get(c, "") for c in columns)] for side, line in lines.items()]
        caption = f"{with_unit(score.heading, score)}. *: a seed is flagged or missing.\n"
        return [[*axes, *columns], *rows], caption
    means = {group: reading.estimate.mean for group, reading in found.items() if reading.estimate}
    ordered = sorted(means, key=lambda group: -score.sign * means[group]) or groups
    ends = list(dict.fromkeys(ordered[: MOST_ROWS // 2] + ordered[-MOST_ROWS // 2 :]))
    caption = (
        f"The {len(ends)} of {len(groups)} settings with the best and the worst {score.name}. "
        "`flray report` has all.\n"
    )
    return over_seeds.rows_of(ends), caption
