import argparse
from pathlib import Path

from benchmarks.replication import lml, methods, ppbrfl, published, simulated_time
from flray.tracking.store import quiet_mlflow

PARTS = {
    "lml-variants": lml.variants,
    "lml-conditions": lml.conditions,
    "ppbrfl-selection": ppbrfl.selection,
    "ppbrfl-encrypted": ppbrfl.encrypted,
    "ppbrfl-liars": ppbrfl.liars,
    "time-speeds": simulated_time.speeds,
    "time-attackers": simulated_time.attackers,
}
TABLES = {"mimic": published.mimic, "byzfl": published.byzfl, "fedavg": published.fedavg}
PLOTTED = {"lml-paper": lml.paper, "ppbrfl-resnet": ppbrfl.resnet}
METHODS = [f"methods-{job}" for job in methods.JOBS]

parser = argparse.ArgumentParser(description="Print a finished job's tables and save its plots.")
parser.add_argument("part", choices=[*PARTS, *TABLES, *PLOTTED, *METHODS])
parser.add_argument(
    "files", nargs="*", type=Path, help="saved curves to read in place of the store"
)
parser.add_argument("--out", type=Path, default=Path("docs/images"), help="the plots' folder")
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
with quiet_mlflow():
    if arguments.part in TABLES:
        TABLES[arguments.part](arguments.files)
    elif arguments.part in PLOTTED:
        PLOTTED[arguments.part](arguments.files, arguments.out)
    elif arguments.part in METHODS:
        methods.figures(arguments.part)
    else:
        PARTS[arguments.part](arguments.out)
