"""`flray submit`: sends a config to a cluster as a Ray job, and follows its log."""

import asyncio
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from flray import plugins
from flray.config.job import Job, load_job
from flray.data.pretrained import has_libraries
from flray.errors import InputError, ServiceError
from flray.extras import is_installed
from flray.grid.cells import check_without_data, prepare
from flray.grid.display import messages_on_stderr
from flray.home import flray_home
from flray.models.transformer import Transformers
from flray.service import jobs_api
from flray.service.bundle import CONFIG, Bundle
from flray.service.job_files import paths_of
from flray.service.record import Service, running_service
from flray.tracking.addresses import is_file, without_password
from flray.tracking.connection import ARTIFACT_ROOT
from flray.tracking.login import with_secret
from flray.tracking.sealing import sealed
from flray.tracking.views import WATCH

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def submit_job(
    file: Path,
    overrides: Sequence[str],
    *,
    address: str | None,
    wait: bool,
    fresh: bool,
    upload_data: bool,
) -> int:
    """Returns the exit status."""
    with messages_on_stderr():
        job = load_job(file, overrides)
        _validate(job)  # first, since it shows which files the plugins open
        bundle = Bundle(job, upload_data)
    for path in sorted(bundle.left_behind):
        typer.echo(f"{path} is not sent: the cluster must have it, or add --upload-data.", err=True)
    service = running_service(flray_home())
    address = jobs_api.choose_address(address, service)
    is_served = service and service.ray == address
    settings = jobs_api.JOB_ENVIRONMENT | _tracking(service if is_served else None)
    jobs_api.check_reachable(address)
    client = jobs_api.connect(address)
    with tempfile.TemporaryDirectory() as scratch, jobs_api.explained("Ray refused the job"):
        bundle.write(archive := Path(scratch, "job.zip"))
        job_id = client.submit_job(
            # A shell runs this, so all of the user's text travels in the config instead.
            entrypoint=f"python -m flray run {CONFIG}{' --fresh' if fresh else ''}",
            runtime_env={"working_dir": str(archive), "env_vars": settings},
            metadata={"flray.name": job.name},
        )
    typer.echo(f"Job: {job_id}")
    status = _attend(client, job_id, wait)
    if status == BAD_INPUT and not upload_data and any(p.exists() for *_, p in paths_of(job)):
        typer.echo("If the cluster lacks a file that is here, add --upload-data.", err=True)
    return status


def _validate(job: Job) -> None:
    """Data or an extra that only the cluster may have is checked there, before any training."""
    sources = [variant.config.data for variant in job.variants]
    is_here = all(path.exists() for *_, path in paths_of(job)) and not any(
        plugins.source_of(data.reference) or data.needs_download() for data in sources
    )
    lacks_extra = any(isinstance(c, Transformers) for c in job.components()) and not has_libraries()
    lacks_extra |= not all(is_installed(name) for c in job.components() for name in c.libraries)
    if is_here and not lacks_extra:
        prepare(job)
    else:
        check_without_data(job)


def _tracking(service: Service | None) -> dict[str, str]:
    """The user's MLFLOW_TRACKING_URI goes along. Without one, the cluster's own holds."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").rstrip("/")
    if not uri or (service and without_password(uri) == service.store):
        return {}
    if is_file(uri):
        raise InputError(
            f"{uri} is a file on this machine, which a job cannot share. Name an MLflow server "
            "that the cluster can reach, or unset it to use the cluster's own.",
            "MLFLOW_TRACKING_URI",
        )
    places = (ARTIFACT_ROOT, "MLFLOW_S3_ENDPOINT_URL")
    return sealed(uri) | {key: os.environ[key] for key in places if key in os.environ}


def _attend(client: "JobSubmissionClient", job_id: str, wait: bool) -> int:
    from ray.job_submission import JobStatus

    target = f"--address {client.get_address()} {job_id}"
    later = f"Follow it: ray job logs --follow {target}\nStop it:   ray job stop {target}"
    try:
        with jobs_api.explained(f"lost the cluster, where the job may well go on.\n{later}\n"):
            has_detached = asyncio.run(_follow(client, job_id, wait))
            job = client.get_job_info(job_id)
    except KeyboardInterrupt:
        typer.echo(f"\nThe job goes on.\n{later}", err=True)
        return INTERRUPTED
    if not job.status.is_terminal():
        if not has_detached:
            raise ServiceError(f"the log broke off, but the job goes on.\n{later}")
        typer.echo(f"The job goes on.\n{later}", err=True)
        return 0
    if job.status == JobStatus.SUCCEEDED:
        return 0
    if job.status == JobStatus.STOPPED:
        typer.echo("The job was stopped. Submit it again to resume.", err=True)
        return INTERRUPTED
    if job.driver_exit_code in (FAILED, BAD_INPUT):  # flray's own, and explained in the log
        return job.driver_exit_code
    raise ServiceError(f"the job failed: {(job.message or '').partition(', last available')[0]}")


async def _follow(client: "JobSubmissionClient", job_id: str, wait: bool) -> bool:
    """Without `wait`, only until the job has its data and MLflow: nobody would see it fail later.

    Returns whether it left early.
    """
    unfinished = ""
    async for text in client.tail_job_logs(job_id):
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            if line.startswith(f"{WATCH}: "):  # the job keeps the secret out of its log
                line = f"{WATCH}: {with_secret(line.removeprefix(f'{WATCH}: '))}"
            typer.echo(line, err=not line.startswith(WATCH))
            if line.startswith(WATCH) and not wait:
                return True
    typer.echo(unfinished, err=True, nl=bool(unfinished))
    return False
