"""Paths and atomic writes for the user's files. An `OSError` becomes an `InvalidInputError`."""

import os
import secrets
import shutil
import stat
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from ..errors import InvalidInputError
from .file_guard import check_not_input


def as_path(path: object) -> Path:
    """A user's argument as a `Path`. Raises if it is not a path."""
    if isinstance(path, str | os.PathLike) and "\0" not in str(cast(object, path)):
        return Path(os.fsdecode(cast(str, path)))
    raise InvalidInputError(f"expected a path, not {path!r:.60}")


def link_target(path: Path) -> Path:
    """The file that `path` leads to if it is a symbolic link, and otherwise `path` itself."""
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


@contextmanager
def writing(path: Path) -> Generator[BinaryIO]:
    """Opens a file to write atomically: it appears at `path` whole, or not at all."""
    with Transaction() as transaction, transaction.writing(path) as file:
        yield file


class _Draft(NamedTuple):
    """A finished file under a temporary name, and the path that it is meant for."""

    temporary: Path
    path: Path


class Transaction:
    """A context whose files replace the old ones as it ends: all of them, or none.

    A file keeps the permissions of the one that it replaces, and symbolic links are followed.
    """

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._commit()
        finally:
            for draft in self._drafts:
                draft.temporary.unlink(missing_ok=True)

    @contextmanager
    def writing(self, path: Path) -> Generator[BinaryIO]:
        """Opens a file to write. A device or a pipe cannot be replaced, and is written at once."""
        check_not_input(path)
        with _blamed_on(path):
            try:
                old = path.stat()
            except FileNotFoundError:
                old = None
            if old is not None and not stat.S_ISREG(old.st_mode):
                with path.open("wb") as file:
                    yield file
                return
            temporary = _temporary_beside(link_target(path))
            mode = 0o666 if old is None else 0o600
            created = open(temporary, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
            try:
                with created as file:
                    if old is not None:
                        _copy_permissions(path, temporary)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())  # or a crash could leave the name without the data
            except BaseException:
                temporary.unlink(missing_ok=True)
                raise
            self._drafts.append(_Draft(temporary, path))

    def _commit(self) -> None:
        """Renames the drafts. Until the last is in place, the old files are kept to be put back."""
        backups: list[Path] = []
        with ExitStack() as undo:
            for draft in self._drafts:
                final = link_target(draft.path)
                with _blamed_on(draft.path):
                    if draft is not self._drafts[-1]:
                        if final.exists():
                            backups.append(_back_up(final))
                            undo.callback(_restore, backups[-1], final)
                        else:
                            undo.callback(final.unlink, missing_ok=True)
                    os.replace(draft.temporary, final)
            undo.pop_all()
        for backup in backups:
            backup.unlink()


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".ipuc-{secrets.token_hex(4)}.partial")


def _back_up(path: Path) -> Path:
    """Gives a file a temporary name, and keeps its own too if the file system allows."""
    backup = _temporary_beside(path)
    try:
        backup.hardlink_to(path)
    except (OSError, NotImplementedError):
        path.rename(backup)
    return backup


def _restore(backup: Path, path: Path) -> None:
    backup.replace(path)
    backup.unlink(missing_ok=True)  # Renaming does nothing if both are names of one file.


def _copy_permissions(source: Path, target: Path) -> None:
    """Gives `target` the owner, group, mode and access list of `source`, as far as is allowed."""
    old = source.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
    with suppress(OSError):  # some file systems have no permissions
        shutil.copystat(source, target)
        if target.stat().st_gid != old.st_gid:  # the old group's rights are not for another
            target.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)


@contextmanager
def _blamed_on(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror or error}") from None
