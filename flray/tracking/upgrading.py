"""An MLflow opens only the tables of its own version, and migrates older ones without asking."""

import logging
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from flray.errors import InputError, StorageError
from flray.tracking import database

log = logging.getLogger(__name__)

RELEASES = {"f4a9b2c7d1e6": "3.18", "a8f7c2d654e9": "3.19"}
"""By the revision of their tables."""
PYTHON = shlex.quote(sys.executable)


def check_tables(uri: str, shown: str, own: Path | None) -> None:
    """Call it before MLflow opens the database. `own` is its file, if it is this user's alone."""
    from alembic.script import ScriptDirectory

    if not (revision := _revision(uri)):
        return
    scripts = ScriptDirectory(str(files("mlflow.store.db_migrations")))
    if revision == scripts.get_current_head():
        return
    release, installed = RELEASES.get(revision), version("mlflow")
    if revision not in {script.revision for script in scripts.walk_revisions()}:
        wanted = f"'mlflow=={release}.*'" if release else "--upgrade mlflow"
        raise InputError(
            f"{shown} has the tables of a newer MLflow than this {installed}, and they cannot be "
            f"migrated back. Run: {PYTHON} -m pip install {wanted}"
        )
    if not own:
        theirs = f"{PYTHON} -m pip install 'mlflow=={release}.*'" if release else "their MLflow"
        raise InputError(
            f"{shown} has the tables of an older MLflow than this {installed}. flray does not "
            f"migrate a shared store, since its other users could then not open it. Use {theirs}, "
            "or agree with them, back it up, and migrate it (adding any password) with: "
            f"{PYTHON} -m mlflow db upgrade {shlex.quote(shown)}"
        )
    _migrate(own, own.with_name(f"mlflow-{release or revision}.db"), installed)


def _revision(uri: str) -> str | None:
    """It also shows a wrong password at once, which MLflow would retry for minutes."""
    import sqlalchemy
    from alembic.migration import MigrationContext

    if (path := database.path_of(uri)) and not path.exists():
        return None
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect() as connection:
        return MigrationContext.configure(connection).get_current_revision()


def _migrate(path: Path, backup: Path, installed: str) -> None:
    """On a copy, since a migration is no transaction, and may be broken off."""
    copy = path.with_suffix(".migrating")
    try:
        for target in (backup, copy):
            with database.connect(path) as source, closing(sqlite3.connect(target)) as tables:
                source.backup(tables)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", database.uri_of(copy)]
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode:
            cause = ended.stderr.strip().rpartition("\n")[2]
            raise StorageError(
                f"MLflow {installed} cannot migrate {path}, which is intact: {cause}"
            )
        with database.connect(copy) as source, database.connect(path) as tables:
            source.backup(tables)
    finally:
        copy.unlink(missing_ok=True)
    log.warning(
        "The store is migrated to MLflow %s, which any flray that writes to it needs from now on. "
        "The former one is kept as %s",
        *(installed, backup),
    )
