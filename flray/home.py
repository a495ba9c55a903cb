"""Where flray keeps its state."""

import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

OF_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def flray_home() -> Path:
    return Path(os.environ.get("FLRAY_HOME") or "~/.flray").expanduser().resolve()


def make_private(home: Path) -> Path:
    """Call it before writing there. It makes the folder, or closes one that is open to others."""
    home.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    if (mode := stat.S_IMODE(home.stat().st_mode)) & OF_OTHERS and not is_shared(home):
        with suppress(OSError):  # some file systems have no modes
            home.chmod(mode & ~OF_OTHERS)
            if not home.stat().st_mode & OF_OTHERS:
                log.info("%s is now closed to other users.", home)
    return home


def is_shared(home: Path) -> bool:
    """Somebody else's folder, or one with the sticky bit, as /tmp has."""
    found = home.stat()
    return found.st_uid != os.geteuid() or bool(found.st_mode & stat.S_ISVTX)
