"""Saving a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Write beside the file, and then put the new one in its place in one step.

    A link still points at its target, and the file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        target.write_bytes(content)
        return
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    draft = target.with_name(f".cfstats-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                _inherit(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # some disks report that they are full only here
        draft.replace(target)
    except OSError as error:  # name the user's file, and not the draft
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _inherit(earlier: Path, draft: Path) -> None:
    """Copy the mode, and the group and owner as far as this user and this system allow."""
    status = earlier.stat()
    with contextlib.suppress(PermissionError, AttributeError):
        os.chown(draft, -1, status.st_gid)
        os.chown(draft, status.st_uid, -1)
    shutil.copymode(earlier, draft)
