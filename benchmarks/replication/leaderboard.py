"""The leaderboard's tables and pictures, from the report's own numbers."""

from pathlib import Path

import pandas as pd

from benchmarks.replication.output import print_table, save
from flray.home import flray_home
from flray.report import maps, readings
from flray.report.layout import Facet, arrange
from flray.report.pictures import as_png
from flray.report.ranking import worst_client
from flray.report.standings import Standing, standings
from flray.report.tuned import tuned_table
from flray.tracking.history import newest_grid
from flray.tracking.store import open_store


def leaderboard(out: Path) -> None:
    facets = arrange(newest_grid(open_store(flray_home()), "leaderboard-recorded"))
    for facet in facets:
        print_table(facet.title, pd.DataFrame(_line(facet, each) for each in standings(facet)))
    if tuned := tuned_table(facets):
        print_table("Tuned", pd.DataFrame([whose, *rest] for whose, rest in tuned.rows).astype(str))
    save(
        as_png(maps.heat_maps(maps.headline_quantity(facets[1].headline), facets)[1]),
        out / "leaderboard-accuracy.png",
    )


def _line(facet: Facet, standing: Standing) -> dict[str, object]:
    column, clean = standing.defense, facet.rows["none"]
    backdoor = readings.worst_case(facet, column, readings.success_rate, sign=-1)
    cost = readings.headline(clean["fedavg"]).estimate.mean
    cost -= readings.headline(clean[column]).estimate.mean
    worst = standing.worst.reading.estimate
    client = readings.worst_case(facet, column, worst_client, sign=1).reading.estimate
    return {
        "rank": standing.rank or "",
        "defence": f"`{column}`",
        "worst case": f"{100 * worst.mean:.1f} ± {100 * (worst.margin or 0):.1f}",
        "under": f"`{standing.worst.row}`",
        "cost": f"{100 * cost:z.1f}",
        "backdoor": f"{100 * backdoor.reading.estimate.mean:.0f} `{backdoor.row}`",
        "client": f"{100 * client.mean:.0f}",
        "in private": clean[column].runs[0].private,
    }
