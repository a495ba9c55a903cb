"""The table that ends a run. However large the grid, it fits on one screen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf, isfinite
from statistics import fmean, stdev

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from flray.config.labels import value_label
from flray.results import Result, Results

WIDTH_OF_A_LOG = 200
MOST_CELLS_LISTED, MOST_ROWS, MOST_COLUMNS = 12, 16, 8
SHOWN = ("accuracy", "holdout_accuracy", "f1", "loss", "success_rate", "epsilon")
SHOWN_OVER_SEEDS = ("accuracy", "holdout_accuracy", "success_rate", "epsilon")
SPREAD = "mean ± standard deviation over seeds"

BySetting = dict[tuple[str, ...], list[Result]]
"""By their labels on the axes other than the seed."""


def print_results(results: Results) -> None:
    console = Console()
    if len(results) <= MOST_CELLS_LISTED:
        print_table(console, *_cell_by_cell(results))
        axes, groups = _over_seeds(results)
        if len(groups) < len(results) and len(results) + len(groups) <= MOST_ROWS:
            print_table(console, *_group_by_group(axes, groups))
            console.out(f"Last round: {SPREAD}.", highlight=False)
    else:
        rows, caption = _summary(results)
        print_table(console, *rows)
        console.out(f"{caption}\n{len(results)} cells: {_tally(results)}.", highlight=False)
    if any(result.run_id for result in results):
        console.out(f"Open the runs in MLflow {_where()}", highlight=False)


def print_table(console: Console, head: Sequence[str], *rows: Sequence[str]) -> None:
    """Numbers stand to the right."""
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


def _where() -> str:
    from flray.home import flray_home
    from flray.tracking.addresses import is_server, without_password
    from flray.tracking.store import tracking_uri

    uri = tracking_uri(flray_home())
    return f"at {without_password(uri)}" if is_server(uri) else "with: flray ui"


def _cell_by_cell(results: Results) -> list[list[str]]:
    metrics = [name for name in SHOWN if any(name in result.metrics for result in results)]
    rows = [[*results[0].cell, *metrics, "seconds", "status"]]
    for result in results:
        numbers = [_number(result.metrics.get(name)) for name in metrics]
        seconds = f"{sum(result.round_seconds):.1f}" if result.round_seconds else ""
        status = ", ".join([result.status, *result.flags]).replace("_", " ")
        rows.append([*map(value_label, result.cell.values()), *numbers, seconds, status])
    return rows


def _over_seeds(results: Results) -> tuple[list[str], BySetting]:
    axes, groups = [axis for axis in results[0].cell if axis != "seed"], defaultdict(list)
    for result in results:
        groups[tuple(value_label(result.cell[axis]) for axis in axes)].append(result)
    return axes, groups


def _summary(results: Results) -> tuple[list[list[str]], str]:
    axes, groups = _over_seeds(results)
    if len(groups) <= MOST_ROWS:
        return _group_by_group(axes, groups), f"Last round: {SPREAD}."
    across = axes.index("defense") if "defense" in axes else len(axes) - 1
    columns = list(dict.fromkeys(labels[across] for labels in groups))
    lines: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for labels, seeds in groups.items():
        mark = "*" * any(each.flags or each.status != "finished" for each in seeds)
        lines[labels[:across] + labels[across + 1 :]][labels[across]] = (
            _mean(seeds, "accuracy") + mark
        )
    if len(columns) <= MOST_COLUMNS and len(lines) <= MOST_ROWS:
        rows = [[*side, *(line.get(c, "") for c in columns)] for side, line in lines.items()]
        head = [*axes[:across], *axes[across + 1 :], *columns]
        return [head, *rows], f"Last round's accuracy: {SPREAD}. *: a seed is flagged or missing."
    ranked = sorted(groups.items(), key=lambda item: -fmean(_values(item[1], "accuracy") or [-inf]))
    scored = [item for item in ranked if _values(item[1], "accuracy")] or ranked
    half = MOST_ROWS // 2
    ends = dict(scored[:half] + scored[-half:])
    caption = (
        f"The {len(ends)} of {len(groups)} settings with the highest and the lowest accuracy: "
        f"{SPREAD}. `flray report` has all."
    )
    return _group_by_group(axes, ends), caption


def _group_by_group(axes: list[str], groups: BySetting) -> list[list[str]]:
    cells = [result for seeds in groups.values() for result in seeds]
    metrics = [name for name in SHOWN_OVER_SEEDS if any(name in each.metrics for each in cells)]
    rows = [
        [*labels, *(_mean(seeds, name) for name in metrics), _tally(seeds)]
        for labels, seeds in groups.items()
    ]
    return [[*axes, *metrics, "seeds"], *rows]


def _values(seeds: list[Result], metric: str) -> list[float]:
    values = (each.metrics.get(metric, inf) for each in seeds if each.status == "finished")
    return list(filter(isfinite, values))


def _mean(seeds: list[Result], metric: str) -> str:
    values = _values(seeds, metric)
    spread = f" ± {_number(stdev(values))}" if len(values) > 1 else ""
    return _number(fmean(values)) + spread if values else ""


def _tally(results: list[Result]) -> str:
    counts = Counter(word for each in results for word in (each.status, *each.flags))
    return ", ".join(f"{count} {word.replace('_', ' ')}" for word, count in counts.items())


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if abs(value) < 1e4 else f"{value:.2g}"
