"""`flray serve`: runs a Ray head and an MLflow server until it is stopped."""

from contextlib import ExitStack, suppress

import typer

from flray.actors.startup import private_folder
from flray.errors import InputError, ServiceError
from flray.home import flray_home
from flray.service.jobs_api import stop_jobs
from flray.service.mlflow_server import local_uri, mlflow_server
from flray.service.processes import (
    LOOPBACK,
    answers,
    keep_up,
    listening,
    reserved_port,
    stop_on_signals,
)
from flray.service.ray_head import Ports, ensure_token, ray_head, token_header
from flray.service.record import Service, only_service
from flray.tracking.addresses import without_password
from flray.tracking.login import AUTH, PROVIDER


def run_service(ray_port: int, mlflow_port: int, metrics_port: int) -> None:
    home = flray_home()
    chosen = [port for port in (ray_port, mlflow_port, metrics_port) if port]
    if len(set(chosen)) < len(chosen):
        raise InputError("--ray-port, --mlflow-port and --metrics-port must differ.")
    with ExitStack() as stack:
        announce = stack.enter_context(only_service(home))
        listener = stack.enter_context(listening(mlflow_port, "--mlflow-port"))
        mlflow_port = listener.getsockname()[1]
        for_ray = {"--ray-port": ray_port, "--metrics-port": metrics_port, "Ray Client": 0}
        ports = Ports(*(stack.enter_context(reserved_port(n, key)) for key, n in for_ray.items()))
        stop_on_signals()
        ray_url, mlflow_url = (f"http://{LOOPBACK}:{n}" for n in (ports.dashboard, mlflow_port))
        settings = ensure_token() | {"FLRAY_HOME": str(home), "MLFLOW_TRACKING_URI": mlflow_url}
        settings[AUTH] = PROVIDER  # for a job that uses MLflow's own client
        typer.echo("Starting MLflow and Ray.", err=True)
        # MLflow starts while Ray does, but must stop after it: Ray's jobs write to it.
        last = stack.enter_context(ExitStack())
        folder = stack.enter_context(private_folder())
        ray = stack.enter_context(ray_head(folder, ports, settings))
        mlflow = last.enter_context(mlflow_server(home, listener))
        # `ray start` writes this file last, and a job cannot tell its cluster without it.
        ray.wait_until((folder / "ray_current_cluster").exists)
        ray.wait_until(lambda: answers(f"{ray_url}/api/jobs/", token_header()))
        service = Service(ray_url, mlflow_url, without_password(local_uri(home)))
        announce(service)
        typer.echo(
            f"Ray: {ray_url} (its token: ray get-auth-token)\n"
            f"MLflow: {mlflow.link()} (on {service.store})\n"
            f"Metrics: {LOOPBACK}:{ports.metrics} (for Prometheus)\n"
            "Send it work with `flray submit FILE`. Ctrl-C stops it."
        )
        try:
            keep_up(ray, mlflow)
        except KeyboardInterrupt:
            typer.echo("Stopping.", err=True)
            with suppress(InputError, ServiceError):  # Ray's end takes them along in any case
                stop_jobs(ray_url)
            raise
