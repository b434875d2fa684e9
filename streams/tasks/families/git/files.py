"""The files of a clone. The worker itself handles them, so no link may lead it elsewhere."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from streams.tasks import TaskError
from streams.tasks.files.folders import remove_tree

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_SYNCED = 100_000  # A few links to folders can make any number of files and folders.

_IGNORE_FILE = ".kestraignore"
_NOT_SYNCED = frozenset((".git", ".gitignore", ".gitkeep", _IGNORE_FILE))

_Rules = list[tuple[Path, "GitIgnoreSpec"]]  # each list of what to ignore with its folder, the nearest first


def move_into(clone: Path, folder: Path) -> None:
    """Moves a clone into a folder that may hold other files already. Those in the way are replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in list(clone.iterdir()):
        target = folder / source.name
        if not _is_folder(target):
            target.unlink(missing_ok=True)
        elif _is_folder(source) and source.name != ".git":
            move_into(source, target)
            continue
        else:
            remove_tree(target)
        source.rename(target)


def synced_files(
    root: Path, top: Path, *, with_folders: bool, leaves_out: Callable[[Path], bool] = lambda _: False
) -> dict[str, Path]:
    """The files by their names under `top`, with links followed, less what a `.kestraignore` names."""

    def walk(folder: Path, rules: _Rules, above: set[Path]) -> Iterator[Path]:
        rules = _rules_in(root, folder, _IGNORE_FILE) + rules
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir()
            if (
                path.name in _NOT_SYNCED
                or _is_ignored(path, rules, is_folder)
                or (is_folder and not with_folders)
                or leaves_out(path)
            ):
                continue
            if (real := _target(root, path)) in above:
                raise _bad_link(root, path, "to a folder above it")
            yield path
            if is_folder:
                yield from walk(path, rules, above | {real})

    found = list(islice(walk(top, _rules_for(root, top.parent), {top, *top.parents}), MAX_SYNCED + 1))
    if len(found) > MAX_SYNCED:
        raise TaskError(f"`gitDirectory` holds over {MAX_SYNCED:,} files and folders")
    return {str(path.relative_to(top)): path for path in found if path.is_file()}


def is_inside(root: Path, real: Path) -> bool:
    return real.is_relative_to(root) and ".git" not in map(str.lower, real.relative_to(root).parts)


def place_in(root: Path, top: Path, name: str) -> Path:
    """Where to write a file in a new clone. Links are followed, but not out of it or into `.git`."""
    leads_away = "\0" in name or ".." in Path(name).parts or Path(name).is_absolute()
    if leads_away or not is_inside(root, real := Path(os.path.realpath(top / name))):
        raise TaskError(f"{name!r} is not a place for a file in the repository")
    # Git would pass over such a file in silence. In a new clone, only a submodule is an empty folder.
    for folder in (each for each in real.parents if root in each.parents and each.is_dir()):
        if (folder / ".git").exists() or not any(folder.iterdir()):
            raise TaskError(f"{name!r} is in a submodule; push to that repository instead")
    return real


def ignore_test(root: Path, name: str = _IGNORE_FILE) -> Callable[..., bool]:
    """Makes a test for whether a list of that name has a file, or a folder above it."""
    rules = cache(partial(_rules_for, root, name=name))

    @cache
    def is_ignored(path: Path, is_folder: bool = False) -> bool:
        if path == root:
            return False
        return is_ignored(path.parent, True) or _is_ignored(path, rules(path.parent), is_folder)

    return is_ignored


def _rules_for(root: Path, folder: Path, name: str = _IGNORE_FILE) -> _Rules:
    """The rules of a folder, and of those above it."""
    folders = (each for each in (folder, *folder.parents) if each.is_relative_to(root))
    return [rule for each in folders for rule in _rules_in(root, each, name)]


def _target(root: Path, path: Path) -> Path:
    if not is_inside(root, real := Path(os.path.realpath(path))) or not path.exists():
        raise _bad_link(root, path, "to no file of the repository")
    return real


def _bad_link(root: Path, path: Path, where: str) -> TaskError:
    return TaskError(
        f"the link {path.relative_to(root)} leads {where}; remove it, or name it in .kestraignore"
    )


def _rules_in(root: Path, folder: Path, name: str) -> _Rules:
    from pathspec import GitIgnoreSpec

    if not (file := folder / name).is_file():
        return []
    try:
        lines = _target(root, file).read_text("utf-8-sig").splitlines()
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise TaskError(f"{file.relative_to(root)} cannot be read: {error}") from None


def _is_ignored(path: Path, rules: _Rules, is_folder: bool) -> bool:
    end = "/" if is_folder else ""
    verdicts = (spec.check_file(f"{path.relative_to(folder)}{end}").include for folder, spec in rules)
    return next((each for each in verdicts if each is not None), False)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
