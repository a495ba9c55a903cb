"""Runs a grid whose cells start from each other: first the sources, and then the whole."""

from collections.abc import Callable
from dataclasses import replace

from flray.config.init import Init
from flray.errors import InputError, ServiceError
from flray.grid.cells import Grid, Inspector
from flray.results import Results


def run_in_stages(grid: Grid, inspector: Inspector, run: Callable[[Grid], Results]) -> Results:
    """A cell's identity holds its first weights, so it is known only once its source has ended."""
    if not grid.sources:
        return run(grid)
    cells, waiting, settled = list(grid.cells), dict(grid.sources), frozenset[str]()
    while due := sorted({source for source in waiting.values() if source not in waiting}):
        stage = inspector.grid_of(grid.job, [cells[place] for place in due])
        results = dict(zip(due, run(stage), strict=True))
        settled |= {cell.id for cell in stage.cells}
        for place, source in list(waiting.items()):
            if not (result := results.get(source)):
                continue
            told = f"'{cells[place].label}' cannot start from '{cells[source].label}'"
            if result.status != "finished":
                raise ServiceError(f"{told}, which failed: {result.reason} Run the job again.")
            try:
                cells[place] = inspector.starting_from(cells[place], Init(run=result.run_id))
            except InputError as error:
                raise ServiceError(f"{told}: {error.problem}") from None
            del waiting[place]
    return run(replace(inspector.grid_of(grid.job, cells), settled=settled))
