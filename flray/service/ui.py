"""`flray ui`: shows the local results in MLflow's web interface."""

from contextlib import ExitStack

import typer

from flray.home import flray_home
from flray.service.mlflow_server import local_uri, mlflow_server
from flray.service.processes import LOOPBACK, keep_up, reserved_port, stop_on_signals
from flray.tracking.store import open_store, quiet_mlflow, without_password
from flray.tracking.views import link


def show_ui(port: int) -> None:
    home = flray_home()
    with reserved_port(port, "--port") as port, ExitStack() as stack:
        stop_on_signals()
        server = stack.enter_context(mlflow_server(home, port))
        url = f"http://{LOOPBACK}:{port}"
        typer.echo(f"MLflow: {url} (on {without_password(local_uri(home))})")
        with quiet_mlflow():
            newest = open_store(home, local_uri(home)).newest_experiment()
        if newest:
            typer.echo(f"{newest.name}: {link(url, newest.experiment_id)}")
        else:
            typer.echo("It has no runs yet. `flray run FILE` makes some.")
        typer.echo("Ctrl-C stops it.")
        keep_up(server)
