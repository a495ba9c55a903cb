"""Follows a store that was moved or copied: MLflow keeps the absolute address of every artifact."""

import sqlite3
from pathlib import Path
from urllib.parse import unquote

from flray.tracking import database

ARTIFACTS = "artifacts"
FOLDERS = (ARTIFACTS, "mlruns")  # the second is that of MLflow's own `Default`
FILE = "file://"
ADDRESSES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def moves(path: Path) -> dict[str, str]:
    """Maps each former address of a folder beside the database to its present one.

    A place is a former one if a run's files are said to be there, and lie here. Artifacts that
    were put outside the home on purpose do not, and keep their address.
    """
    here, found = path.parent, dict[str, str]()
    with database.connect(path) as tables:
        for former in _former_places(tables, here):
            for folder in FOLDERS:
                spellings = (f"{former}/{folder}", f"{unquote(former.removeprefix(FILE))}/{folder}")
                found |= dict.fromkeys(spellings, (here / folder).as_uri())
    return found


def moved(address: str, moves: dict[str, str]) -> str:
    old = next((old for old in moves if f"{address}/".startswith(f"{old}/")), None)
    return moves[old] + address.removeprefix(old) if old else address


def follow(path: Path) -> None:
    """Writes the present addresses into the database, for MLflow's own server and client."""
    if found := moves(path):
        with database.connect(path) as tables, tables:
            tables.create_function("moved", 1, lambda address: moved(address, found))
            for table, column in ADDRESSES:
                tables.execute(
                    f"UPDATE {table} SET {column} = moved({column}) WHERE {column} IS NOT NULL"
                )


def local_folder(address: str) -> Path | None:
    return Path(unquote(address.removeprefix(FILE))) if address.startswith(f"{FILE}/") else None


def _former_places(tables: sqlite3.Connection, here: Path) -> set[str]:
    if not database.has_table(tables, "runs"):
        return set()
    # An address is PLACE/artifacts/RUN/artifacts, and through a server has the experiment's id too.
    query = "SELECT artifact_uri, run_uuid, experiment_id FROM runs WHERE artifact_uri LIKE ?"
    found, own = set[str](), here.as_uri()
    for address, run_id, experiment_id in tables.execute(query, [f"{FILE}%"]).fetchall():
        for within in (f"{ARTIFACTS}/{run_id}", f"{ARTIFACTS}/{experiment_id}/{run_id}"):
            place = address.removesuffix(f"/{within}/{ARTIFACTS}")
            if place not in (address, own, *found) and (here / within).is_dir():
                found.add(place)
    return found
