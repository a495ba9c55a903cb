"""`flray verify`: runs an exported file in a new store, and compares."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

from flray.api import open_runner
from flray.config.expansion import Variant
from flray.config.job import Job
from flray.environment import environment
from flray.errors import InputError
from flray.grid.runner import Runner
from flray.home import flray_home
from flray.sharing import archive, reporting
from flray.sharing.configs import unpacked_job
from flray.sharing.judging import Agreement, CheckedCell, Rerun, judge
from flray.sharing.labelling import check_labels
from flray.sharing.stored import origin_of, outcome_of, runs_by_id
from flray.sharing.study import Altered, Study
from flray.tracking.connection import ARTIFACT_ROOT
from flray.tracking.history import newest_grid
from flray.tracking.sealing import SEALED, URI
from flray.tracking.store import existing_store

STORE, CHECKED_REPORT = "store", "verified"


@dataclass(frozen=True)
class Verification:
    study: Study
    cells: list[CheckedCell]
    """The cells that ran again: all, or the sample."""
    is_report_confirmed: bool
    page: Path | None
    """The report of the file's numbers, if they agree and a folder was named."""


def verify(
    file: Path,
    *,
    trust: bool = False,
    sample: int | None = None,
    data: Sequence[Path] = (),
    out: Path | None = None,
) -> Verification:
    """Raises `Altered` for a file that contradicts itself, and `InputError` if it cannot run."""
    places = [path.expanduser().resolve() for path in data]
    if missing := [path for path in places if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist.", "--data")
    places += [Path.cwd(), file.absolute().parent, flray_home() / "data"]
    with _new_folder(out) as folder:
        study = archive.unpack(file, folder)
        archive.fetch_left_out(study, folder, places)
        with (
            environment(_confined_to(folder)),
            unpacked_job(study, folder, trust, places) as job,
            open_runner(None) as runner,
        ):
            grid = runner.prepare(job)
            if len(grid.cells) < len(study.cells):
                raise Altered("it has one cell twice.")
            check_labels(study, [cell.config for cell in grid.cells])
            history = reporting.history_of(study, grid, folder)
            is_confirmed = reporting.confirms_report(study, history, folder)
            cells = _sampled(list(map(CheckedCell, study.cells, job.variants, grid.cells)), sample)
            judge(cells, partial(_run, runner, job, count(1)))
            page = None
            if out and not {Agreement.DIFFERS, Agreement.UNKNOWN} & {c.agreement for c in cells}:
                page = reporting.write(history, folder / CHECKED_REPORT, with_pdfs=True)
    return Verification(study, cells, is_confirmed, page)


@contextmanager
def _new_folder(out: Path | None) -> Iterator[Path]:
    if not out:
        with tempfile.TemporaryDirectory(prefix="flray-", ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()
        return
    try:
        (out := out.expanduser().resolve()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {out}: {error.strerror}.", "--out") from None
    if any(out.iterdir()):
        raise InputError(f"{out} is not empty. Name a new folder.", "--out")
    yield out


def _confined_to(folder: Path) -> dict[str, str]:
    """The verifier's own store, cluster and caches are left alone."""
    caches = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(folder / "cache"))
    unset = dict.fromkeys((URI, SEALED, ARTIFACT_ROOT, "RAY_ADDRESS"), "")
    return {"FLRAY_HOME": str(folder / STORE)} | caches | unset


def _sampled(cells: list[CheckedCell], size: int | None) -> list[CheckedCell]:
    """The author cannot foresee the draw. Cells with a result come first."""
    drawn = random.SystemRandom().sample(cells, len(cells))
    drawn.sort(key=lambda each: each.entry.expected.status != "finished")
    chosen = set(drawn[:size])
    return [each for each in cells if each in chosen]


def _run(runner: Runner, job: Job, numbers: Iterator[int], variants: list[Variant]) -> list[Rerun]:
    """Each call has an experiment of its own, so that no cell is reused."""
    if not variants:
        return []
    seeded = [replace(v, coordinates=v.coordinates | {"seed": v.config.seed}) for v in variants]
    name = f"{job.name}-{next(numbers)}"
    runner.run_job(replace(job, name=name, variants=seeded))
    store = existing_store(flray_home())
    runs = runs_by_id(store, name)
    records = newest_grid(store, name).runs
    return [Rerun(outcome_of(each), origin_of(runs[str(each.run_id)])) for each in records]
