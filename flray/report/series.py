"""Says which metrics a report needs round by round, since reading all of them would be slow."""

from collections.abc import Sequence

from flray.report import lifespan
from flray.report.records import CellRecord
from flray.tasks.scores import SIMULATED_SECONDS, SUCCESS_RATE

CLOCK, UPLOAD = SIMULATED_SECONDS.name, "bytes/up"
UNEQUAL = 1.1  # the ratio of two cells' uploads a round


def uploads_matter(runs: Sequence[CellRecord]) -> bool:
    """Whether a plot against bytes shows more than the one against rounds."""
    rates = [run.summary["bytes_up"] / run.rounds for run in runs if "bytes_up" in run.summary]
    is_compressed = any(run.settings.get("compression", "none") != "none" for run in runs)
    return is_compressed or max(rates, default=0) > UNEQUAL * min(rates, default=0)


def series_of(run: CellRecord, with_uploads: bool) -> list[str]:
    wanted = (run.scorecard.headline.name, SUCCESS_RATE.name, CLOCK)
    if not (names := [name for name in wanted if name in run.metrics]):
        return []
    return names + [lifespan.ATTACKERS] * bool(lifespan.window(run)) + [UPLOAD] * with_uploads
