"""The params and the description of a grid's parent run in MLflow."""

from textwrap import shorten

from flray.escaping import markdown
from flray.grid.cells import Grid
from flray.tracking import description, views
from flray.wording import counted

LONGEST_AXIS, MOST_AXES = 200, 12  # a tag holds 8,000 characters, escapes included


def params(grid: Grid) -> dict[str, str]:
    """The axes as `grid.KEY`, and what all cells have in common."""
    each = (description.params(cell).items() for cell in grid.cells)
    shared = dict(next(each))
    for own in each:
        shared = dict(shared.items() & own)
    axes = {f"grid.{axis}": values for axis, values in _axes(grid).items()}
    found = {"cells": str(len(grid.cells))} | axes | shared
    return {key: value[: description.LONGEST_VALUE] for key, value in found.items()}


def note(grid: Grid, experiment_id: str, run_id: str) -> str:
    """The description in Markdown, with links to the report and the charts."""
    means, seeds, page = views.links_of(experiment_id, run_id)
    axes = list(_axes(grid).items())[:MOST_AXES]
    return "\n".join(
        [
            f"A grid of {counted(len(grid.cells), 'cell')}. **[Open its report]({page})** once "
            f"the last has ended. Its charts: [means over seeds]({means}), [each seed]({seeds}).",
            "",
            *(f"- {markdown(a)}: {markdown(shorten(values, LONGEST_AXIS))}" for a, values in axes),
        ]
    )


def _axes(grid: Grid) -> dict[str, str]:
    return {axis: ", ".join(grid.labels_on(axis)) for axis in grid.job.axes}
