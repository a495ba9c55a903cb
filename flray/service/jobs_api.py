"""Ray's Jobs API, with its errors explained."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import requests

from flray.environment import environment
from flray.errors import InputError, ServiceError
from flray.service.record import Service
from flray.tracking.addresses import is_server

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

STOP_SECONDS = 20
# Ray's three seconds between SIGTERM and SIGKILL are too few to send a stopped run's last rounds.
JOB_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
EXAMPLE = "the dashboard's address, such as http://127.0.0.1:8265"


def choose_address(given: str | None, service: Service | None) -> str:
    if given:
        return (given if "://" in given else f"http://{given}").rstrip("/")
    for name in ADDRESS_VARIABLES:
        value = os.environ.get(name, "")
        if is_server(value):
            return value.rstrip("/")
        if value not in ("", "auto", "local"):
            raise InputError(f"{value} takes no jobs. Give --address {EXAMPLE}.", name)
    if not service:
        raise InputError(f"there is no cluster. Start `flray serve`, or give --address {EXAMPLE}.")
    return service.ray


def check_reachable(address: str) -> None:
    """Ray's client has no timeout, and takes seconds to import."""
    try:
        requests.get(f"{address}/api/version", timeout=10)
    except (requests.RequestException, ValueError) as error:
        raise InputError(
            f"cannot reach Ray's Jobs API at {address} ({type(error).__name__}). It takes "
            f"{EXAMPLE}. Start `flray serve`, or `ray dashboard cluster.yaml` for the cloud."
        ) from None


def connect(address: str) -> "JobSubmissionClient":
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    for module in ("dashboard_sdk", "job.sdk"):
        logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.WARNING)
    try:
        with environment({ADDRESS_VARIABLES[0]: address}):  # Ray prefers it to the argument
            return JobSubmissionClient(address)
    except AuthenticationError as error:
        raise InputError(f"Ray at {address} did not accept this machine's token. {error}") from None
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise InputError(f"{address} does not answer like Ray's Jobs API: {error}") from None


@contextmanager
def explained(failure: str) -> Iterator[None]:
    from aiohttp import ClientError

    try:
        yield
    except (OSError, RuntimeError, ClientError) as error:
        raise ServiceError(f"{failure} ({error})") from None


def stop_jobs(address: str) -> None:
    """While Ray and MLflow are still up, so that their runs end as KILLED."""
    client, deadline = connect(address), time.monotonic() + STOP_SECONDS
    with explained("cannot stop the running jobs"):
        jobs = [job for job in client.list_jobs() if not job.status.is_terminal()]
        ids = [job.submission_id for job in jobs if job.submission_id]
        for job_id in ids:
            client.stop_job(job_id)
        for job_id in ids:
            while not client.get_job_status(job_id).is_terminal() and time.monotonic() < deadline:
                time.sleep(0.25)
