"""Records the leaderboard's results in the package, and writes their tables into the docs."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from flray.actors.startup import collect_garbage_rarely
from flray.api import open_runner
from flray.config.privacy import private_under
from flray.errors import InputError, ServiceError
from flray.leaderboard.board import Board
from flray.leaderboard.record import SettingRecord, path_of
from flray.leaderboard.recording import RANKED, STAGES, record
from flray.leaderboard.setting import QUICK, STANDARD, Setting, load_settings
from flray.leaderboard.table import rows_of
from flray.report.estimates import number
from flray.tasks.scores import SUCCESS_RATE

PAGE = Path(__file__).parents[1] / "docs" / "results" / "leaderboard.md"
MARK = "<!-- `python -m benchmarks.leaderboard` writes all that follows. -->\n"
LACKING = {"breaking": "breaking points", "seeds": "added seeds"}


def shipped_settings(root: Path | None = None) -> list[Setting]:
    overrides = [f"data.root={root}"] if root else []
    return [*load_settings(STANDARD, overrides), *load_settings(QUICK)]


def page(settings: list[Setting]) -> str:
    lines, unrecorded = [], []
    for setting in settings:
        stored = SettingRecord.read(path_of(setting))
        valid = stored.still_valid(setting)[0] if stored else None
        if valid and RANKED in valid.stages:
            lines += _section(Board(setting, valid))
        else:
            unrecorded.append(f"`{setting.name}`")
    note = ["", f"**Not recorded yet:** {', '.join(unrecorded)}."] * bool(unrecorded)
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join([*note, *lines, ""])


def _section(board: Board) -> Iterator[str]:
    yield from ("", f"### {board.setting.name}", "")
    if lacking := [text for stage, text in LACKING.items() if stage not in board.record.stages]:
        yield from (f"Its {' and '.join(lacking)} are not complete.", "")
    rows = rows_of(board)
    for row in rows:
        variant = next(iter(board.setting.variants[row["defence"]].values()))
        row["encryption"] = private_under(variant.config)
    yield from _markdown(rows)
    yield from ("", "The search beside the best fixed attack, on the first seeds:", "")
    yield from _markdown([_attacks(board, row["defence"]) for row in rows])


def _attacks(board: Board, defense: str) -> dict[str, str]:
    setting, cells = board.setting, board.record.cells
    values = (
        f"{each.key.removeprefix('defense.')} {value}"
        + " (at an end)" * (value in (each.low, each.high))
        for each, value in board.choice(defense, setting.clean or "").items()
    )
    row = {"defence": defense, "tuned": ", ".join(values)}
    for goal, score in ((False, setting.headline), (True, SUCCESS_RATE)):
        searches = setting.searches(goal)
        fixed = [a for a in setting.attacks_with(goal) if a not in (*searches, setting.control)]
        for column, attacks in (("search", searches), ("fixed", fixed)):
            found = ((board.mean(board.keys(defense, a), score.name), a) for a in attacks)
            means = [(score.sign * mean, mean, a) for mean, a in found if mean is not None]
            _, mean, attack = min(means, default=(0, 0, ""))
            text = f"{number(mean, score)} {attack * (column == 'fixed')}".strip()
            row[f"{'backdoor: ' * goal}{column}"] = text if means else ""
    first = (board.keys(defense, attack)[0] for attack in setting.searches(goal=False))
    return row | {"found in the first seed": " ".join(cells[key].finding for key in first)}


def _markdown(rows: list[dict[str, str]]) -> Iterator[str]:
    for texts in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        yield f"| {' | '.join(texts)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.leaderboard", description=__doc__)
    parser.add_argument("settings", nargs="*", help="to record, or `all`; none writes the tables")
    parser.add_argument("--until", choices=STAGES, default="breaking", help="the last stage to run")
    parser.add_argument("--root", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--address", help="a Ray cluster to join")
    parser.add_argument("--debug", action="store_true", help="use one core, and no MLflow")
    options = parser.parse_args()
    collect_garbage_rarely()
    settings = {each.name: each for each in shipped_settings(options.root)}
    names = list(settings) if options.settings == ["all"] else options.settings
    if unknown := [name for name in names if name not in settings]:
        parser.error(f"there is no setting '{unknown[0]}'. Choose from {', '.join(settings)}.")
    try:
        with open_runner(options.address, debug=options.debug) as runner:
            for name in names:
                record(settings[name], runner, path_of(settings[name]), options.until)
    except (InputError, ServiceError) as error:
        sys.exit(f"Error: {error}")
    finally:
        PAGE.write_text(page(list(settings.values())))


if __name__ == "__main__":
    main()
