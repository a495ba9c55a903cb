"""Tells apart the ways in which a store fails, since only an outage is worth waiting for."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

import requests

from flray.errors import InputError, StorageError, causes_of
from flray.tracking.addresses import is_server, without_password
from flray.tracking.store import Store


class Fault(Enum):
    OUTAGE = auto()
    REFUSED = auto()
    TOO_LARGE = auto()
    OTHER = auto()


# MLflow turns a status that it does not know into 500, and keeps the true one only in its text.
STATUS = re.compile(r"failed with error code (\d{3})|error occurred \((\d{3})\)")
REFUSED = re.compile(
    r"unauthori[sz]ed|forbidden|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|"
    r"Unable to locate credentials|authentication failed|permission denied for",
    re.IGNORECASE,
)
TOO_LARGE = re.compile(r"(entity|payload|content) ?too ?large", re.IGNORECASE)
BUSY = re.compile(r"database is locked|\((ServiceUnavailable|SlowDown|InternalError)\)")
# By name, since the libraries of other stores than ours may not be installed.
LOST_CONNECTION = {
    "botocore.exceptions.ConnectionError",
    "botocore.exceptions.HTTPClientError",
    "sqlalchemy.exc.OperationalError",
    "sqlalchemy.exc.InterfaceError",
}
STORES_LIBRARIES = ("mlflow", "botocore", "boto3", "sqlalchemy")


def fault_of(error: Exception, store: Store) -> Fault:
    status, text = _status(error), str(error)
    # The text of a database's error quotes the values that were to be stored.
    said = text.partition("[SQL:")[0]
    if status in (401, 403) or (status in (None, 500) and REFUSED.search(said)):
        return Fault.REFUSED
    if status == 413 or (status in (None, 500) and TOO_LARGE.search(said)):
        return Fault.TOO_LARGE
    if BUSY.search(said):
        return Fault.OUTAGE
    kinds = {f"{k.__module__}.{k.__name__}" for e in causes_of(error) for k in type(e).__mro__}
    if any(isinstance(cause, sqlite3.Error) for cause in causes_of(error)):
        return Fault.OTHER
    if kinds & LOST_CONNECTION:
        return Fault.OUTAGE
    if status is None:
        return Fault.OUTAGE if isinstance(error, requests.RequestException) else Fault.OTHER
    is_over_http = is_server(store.uri) or not hasattr(error, "get_http_status_code")
    return Fault.OUTAGE if is_over_http and (status >= 429 or status == 408) else Fault.OTHER


def is_outage(error: Exception, store: Store) -> bool:
    return fault_of(error, store) is Fault.OUTAGE


def explained(error: Exception, store: Store, at_start: bool = False) -> Exception:
    is_stores = type(error).__module__.partition(".")[0] in STORES_LIBRARIES
    if not (is_stores or isinstance(error, OSError | sqlite3.Error)):
        return error
    where, cause = without_password(store.uri), str(error).partition("\n")[0]
    if fault_of(error, store) is not Fault.REFUSED:
        return StorageError(
            f"cannot write to {where}: {cause}. Nothing stored was harmed: mend the cause, and run "
            "the same command again."
        )
    return (InputError if at_start else StorageError)(
        f"{where} or its artifact store refuses these credentials ({cause}). Give ones that may "
        "write, as MLFLOW_TRACKING_TOKEN, MLFLOW_TRACKING_USERNAME and _PASSWORD, or the artifact "
        "store's own, and run the same command again."
    )


@contextmanager
def reading(store: Store) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_mlflows = type(error).__module__.partition(".")[0] == "mlflow"
        if not (is_mlflows or isinstance(error, OSError | sqlite3.Error)):
            raise
        cause = str(error).partition("\n")[0]
        raise StorageError(f"cannot read from {without_password(store.uri)}: {cause}") from None


def _status(error: Exception) -> int | None:
    for cause in causes_of(error):
        if isinstance(cause, requests.HTTPError) and cause.response is not None:
            return cause.response.status_code
        if found := STATUS.search(str(cause)):
            return int(found[1] or found[2])
    return error.get_http_status_code() if hasattr(error, "get_http_status_code") else None
