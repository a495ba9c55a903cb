"""Where a store and its artifacts lie, and how MLflow's client is connected to it."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from filelock import FileLock

from flray import migrations
from flray.environment import HOME_LOCK
from flray.errors import InputError, StorageError, causes_of
from flray.home import is_shared, make_private
from flray.tracking import blank_store, database, login, moving, upgrading
from flray.tracking.addresses import (
    hiding_password,
    is_database_server,
    is_server,
    without_password,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient

ARTIFACT_ROOT = "MLFLOW_DEFAULT_ARTIFACT_ROOT"
EXTRAS = {"psycopg": "postgres", "psycopg2": "postgres", "boto3": "s3"}
EMBEDDED = "mlflow.db"
LOCK = "mlflow.lock"


def embedded_uri(home: Path) -> str:
    return database.uri_of(home / EMBEDDED)


def file_of(uri: str, home: Path) -> Path | None:
    """The store's SQLite file, if it has one."""
    if uri == embedded_uri(home):
        migrations.recover_database(home / EMBEDDED)
    return database.path_of(uri)


def with_credentials(uri: str, home: Path) -> AbstractContextManager[object]:
    """They may lie under HOME, which is another while Ray starts. The embedded store has none."""
    is_local = uri == embedded_uri(home) and not os.environ.get(ARTIFACT_ROOT)
    return nullcontext() if is_local else HOME_LOCK


def artifact_root(home: Path) -> str:
    """For a new experiment in a store that has no server to say."""
    root = os.environ.get(ARTIFACT_ROOT) or str(home / moving.ARTIFACTS)
    return root if urlsplit(root).scheme else Path(root).expanduser().absolute().as_uri()


def connect(uri: str, home: Path) -> "MlflowClient":
    from mlflow import MlflowClient

    logging.getLogger("alembic").setLevel(logging.WARNING)
    # It prints a traceback of each database error that it raises, and flray explains those.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
    try:
        make_private(home)
        with with_credentials(uri, home), FileLock(home / LOCK):
            file = file_of(uri, home)
            if uri == embedded_uri(home):
                blank_store.put_at(home / EMBEDDED)
            if is_database_server(uri) or uri.startswith("sqlite"):
                is_own = uri == embedded_uri(home) and not is_shared(home)
                upgrading.check_tables(uri, without_password(uri), file if is_own else None)
            if not is_server(uri) and artifact_root(home).startswith("s3:"):
                import_module("boto3")  # MLflow would miss it only at the first file
            client = MlflowClient(login.for_client(uri))
            client.search_experiments(max_results=1)
            if file:
                moving.follow(file)
    except (InputError, StorageError):
        raise
    except ModuleNotFoundError as error:
        package = f"'flray[{EXTRAS[error.name]}]'" if error.name in EXTRAS else error.name
        raise InputError(f"this store needs {error.name}. Run: pip install {package}") from None
    except Exception as error:
        *_, cause = causes_of(error)
        if uri == embedded_uri(home):
            raise StorageError(f"cannot open the store in {home}: {cause}") from error
        said = hiding_password(str(cause), uri)
        raise InputError(
            f"cannot reach MLflow at {without_password(uri)} from this machine ({said}). Start "
            "it, check the credentials, or set MLFLOW_TRACKING_URI to an address that can be "
            "reached from here."
        ) from None
    return client
