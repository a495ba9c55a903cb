"""Under `flray run --debug`, prints an error's traceback from the user's own code on."""

import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from flray.errors import InputError, StorageError, causes_of

FAILED, INTERRUPTED = 1, 130


@contextmanager
def users_traceback() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        chain = list(causes_of(error))
        if any(isinstance(each, BdbQuit) for each in chain):  # `q` at the debugger's prompt
            raise typer.Exit(INTERRUPTED) from None
        if isinstance(error, InputError | StorageError) and not hasattr(error, "__notes__"):
            # Before the first round, a plugin's error is bad input, and is told as that too.
            if raised := next((e for e in chain if _from_the_users_code(e)), None):
                _print(raised)
            raise
        _print(error)
        raise typer.Exit(FAILED) from None


def _from_the_users_code(error: BaseException) -> list[traceback.FrameSummary]:
    """The frames from the first that is neither flray's nor a library's."""
    from flray.plugins.files import is_users  # too slow an import for every run

    frames = traceback.extract_tb(error.__traceback__)
    return next((frames[n:] for n, frame in enumerate(frames) if is_users(frame.filename)), [])


def _print(error: BaseException) -> None:
    told = traceback.TracebackException.from_exception(error)
    if frames := _from_the_users_code(error):
        told.stack = traceback.StackSummary.from_list(frames)
    typer.echo("".join(told.format()), err=True, nl=False)
