"""Removes the folders in which tasks have worked."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path


def remove_tree(top: Path) -> None:
    """Removes a folder, even one in which a script left read-only folders, as Go's module cache does."""
    if top.is_symlink():
        top.unlink()
    shutil.rmtree(top, ignore_errors=True)
    if not top.exists():
        return
    with suppress(OSError):
        top.chmod(stat.S_IRWXU)
        for folder, names, _ in os.walk(top):
            for child in (Path(folder, name) for name in names):
                if not child.is_symlink():
                    child.chmod(stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)
