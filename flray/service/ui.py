"""`flray ui`: shows the local results in MLflow's web interface."""

import typer

from flray.errors import InputError
from flray.home import flray_home
from flray.service.mlflow_server import local_uri, mlflow_server
from flray.service.processes import LOOPBACK, keep_up, listening, stop_on_signals
from flray.tracking.addresses import without_password
from flray.tracking.login import with_secret
from flray.tracking.store import open_store, quiet_mlflow
from flray.tracking.views import link


def show_ui(port: int) -> None:
    home = flray_home()
    with listening(port, "--port") as listener:
        stop_on_signals()
        with mlflow_server(home, listener) as server:
            typer.echo(f"MLflow: {server.link()} (on {without_password(local_uri(home))})")
            with quiet_mlflow():
                newest = open_store(home, local_uri(home)).newest_experiment()
            if newest:
                typer.echo(f"{newest.name}: {server.link(link('', newest.experiment_id))}")
            else:
                typer.echo("It has no runs yet. `flray run FILE` makes some.")
            typer.echo("Ctrl-C stops it.")
            keep_up(server)


def show_link(port: int) -> None:
    """Of a server that is up, perhaps at the far end of a tunnel."""
    url = f"http://{LOOPBACK}:{port}"
    if (whole := with_secret(url)) == url:
        raise InputError(f"no server of flray's is at {url}. Start `flray ui`, or the tunnel.")
    typer.echo(whole)
