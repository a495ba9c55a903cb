"""The command line. Each command imports what it needs, so that `--help` is instant."""

import json
import signal
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import flray
from flray.actors.startup import collect_garbage_rarely, restore_home
from flray.errors import InputError, ServiceError, StorageError

FAILED, BAD_INPUT = 1, 2

app = typer.Typer(
    help="Federated-learning simulation on Ray: attacks, defences and encrypted aggregation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The config, in YAML or JSON.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as rounds=5 or 'grid.seed=[0,1]'."),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Run finished and broken cells anew.")]
Port = Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 takes any free one.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(flray.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    file: File,
    overrides: Overrides = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster to join: auto, or HOST:PORT.")
    ] = None,
    fresh: Fresh = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    debug: Annotated[
        bool,
        typer.Option(
            "--debug",
            help="Run every cell in this process and store nothing. It stops at the first error, "
            "and breakpoint() works.",
        ),
    ] = False,
) -> None:
    """Run a config and wait. Finished cells are skipped, and broken ones resumed."""
    from flray.cli.debugging import users_traceback
    from flray.home import flray_home
    from flray.tracking import blank_store
    from flray.tracking.store import has_store, quiet_mlflow

    head_start = nullcontext() if has_store(flray_home()) else blank_store.made_meanwhile()
    # Whatever plugins and workers print goes to stderr.
    with quiet_mlflow(), users_traceback() if debug else head_start, redirect_stdout(sys.stderr):
        from flray.cli.tables import print_results

        results = flray.run(file, overrides or (), address=address, fresh=fresh, debug=debug)
    if as_json:
        typer.echo(json.dumps([result.as_json() for result in results]))
    else:
        print_results(results)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(FAILED)


@app.command()
def check(file: File, overrides: Overrides = None) -> None:
    """Validate a config and print the plan for this machine. Starts nothing."""
    from flray.cli.check import check_job

    check_job(file, overrides or ())


@app.command()
def submit(
    file: File,
    overrides: Overrides = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray dashboard. By default, that of `flray serve`.")
    ] = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Detach as soon as the job has started well.")
    ] = False,
    fresh: Fresh = False,
    upload_data: Annotated[
        bool, typer.Option("--upload-data", help="Send the data set along, up to 80 MiB.")
    ] = False,
) -> None:
    """Submit a config as a Ray job and follow its log."""
    from flray.service.submit import submit_job

    options = {"wait": not no_wait, "fresh": fresh, "upload_data": upload_data}
    raise typer.Exit(submit_job(file, overrides or (), address=address, **options))


@app.command()
def serve(ray_port: Port = 8265, mlflow_port: Port = 5000, metrics_port: Port = 0) -> None:
    """Run a Ray head and an MLflow server for this machine only, until Ctrl-C."""
    from flray.service.serve import run_service

    run_service(ray_port, mlflow_port, metrics_port)


@app.command()
def ui(
    port: Port = 5000,
    link: Annotated[
        bool, typer.Option("--link", help="Only print the link to the server that is on this port.")
    ] = False,
) -> None:
    """Open the local store in the MLflow UI, for you alone."""
    from flray.service.ui import show_link, show_ui

    (show_link if link else show_ui)(port)


@app.command()
def report(
    name: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="The experiment: a config's `name`. Several merge."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder to write to; by default reports/NAME.")
    ] = None,
    every_grid: Annotated[
        bool, typer.Option("--all", help="Merge every grid of each experiment.")
    ] = False,
    grid: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="This grid, in place of the newest.")
    ] = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="Only list the grids, with their numbers.")
    ] = False,
    compare: Annotated[
        str | None, typer.Option(metavar="DEFENCE", help="Test each defence against this one.")
    ] = None,
) -> None:
    """Write the report of an experiment's newest grid, finished or not, with figures in PDF."""
    from flray.cli.report import list_grids, rebuild_report

    if only_list:
        list_grids(name)
    else:
        rebuild_report(name, out, every_grid, grid, compare)


@app.command()
def export(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The experiment: a config's `name`.")],
    out: Annotated[Path, typer.Option(metavar="FILE.zip", help="The file to write.")],
    grid: Annotated[
        int | None,
        typer.Option(metavar="N", help="The grid of this number; by default the newest."),
    ] = None,
    no_data: Annotated[
        bool, typer.Option("--no-data", help="Leave your data out, but for its names and sums.")
    ] = False,
    files: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where the job's files are, if they have moved."),
    ] = None,
) -> None:
    """Write one file with all that another person needs to get a grid's table."""
    from flray.cli.sharing import export_study

    export_study(name, grid, out, not no_data, files)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE.zip", help="What `flray export` wrote.")],
    trust: Annotated[
        bool, typer.Option("--trust", help="Run its plugins, and fetch what it names on the web.")
    ] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run only N cells, drawn at random.")
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Your copy of data that it lacks: a file or a folder."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Keep its files, the new store and a report there."),
    ] = None,
) -> None:
    """Run an exported file anew. Exits with 0 if it agrees, 1 if not, and 2 if it cannot tell."""
    from flray.cli.sharing import verify_study

    raise typer.Exit(verify_study(file, trust, sample, data or (), out))


@app.command()
def challenge(
    defense: Annotated[
        str,
        typer.Argument(metavar="DEFENCE", help="Such as my.py:Mine, or a mapping with `name`."),
    ],
    overrides: Overrides = None,
    quick: Annotated[bool, typer.Option("--quick", help="A few minutes, on digits.")] = False,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster to join: auto, or HOST:PORT.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this setting; by default all."),
    ] = None,
) -> None:
    """Rank a defence among the leaderboard's recorded rivals, and search for what breaks it."""
    from flray.cli.challenge import challenge
    from flray.tracking.store import quiet_mlflow

    with quiet_mlflow():
        if not challenge(defense, overrides or (), quick, address, setting or ()):
            raise typer.Exit(FAILED)


@app.command()
def init(
    file: Annotated[Path | None, typer.Argument(help="By default job.yaml.")] = None,
    example: Annotated[
        str, typer.Option(help="A job that ships with flray: quickstart, lml/paper, ...")
    ] = "starter",
) -> None:
    """Write a commented job file to start from, and a JSON Schema for editors beside it."""
    from flray.cli.starter import write_job

    write_job(file, example)


@app.command("list")
def list_components(
    kind: Annotated[str | None, typer.Argument(help="Only these: attack, defense, ...")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="As a reference page.")] = False,
) -> None:
    """List the components, their parameters and their sources."""
    from flray.cli.catalogue import print_catalogue

    print_catalogue(kind, markdown)


def main() -> None:
    restore_home()
    collect_garbage_rarely()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="flray")
    except (InputError, ServiceError, StorageError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
