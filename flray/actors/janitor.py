"""A helper process that cleans up Ray's processes and folder if the driver is killed."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

GRACE_SECONDS = 3


@contextmanager
def watching(folder: Path) -> Iterator[None]:
    """Starts the helper. It waits on a pipe, which closes however this process ends."""
    quiet = subprocess.DEVNULL
    # -P: a module of the user's must not stand in for one of Python's.
    command = [sys.executable, "-P", __file__, str(folder)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as janitor:
        try:
            yield
        finally:
            janitor.kill()


def end_processes_in(folder: Path) -> None:
    """Kills the processes of the Ray that has this private folder for its files or its home."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            is_rays = any(f"{folder}/" in word or word.endswith(f"={folder}") for word in words)
            is_at_home = process.environ().get("HOME") == str(folder)
            if (is_rays or is_at_home) and __file__ not in words:
                process.kill()


def main(folder: Path) -> None:
    sys.stdin.buffer.read()
    for _ in range(2):  # a process that was just starting may have been missed
        time.sleep(GRACE_SECONDS / 2)
        end_processes_in(folder)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
