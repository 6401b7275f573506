"""What a bucket cannot do as a disk does: lock a file, or give a library a file to open."""

import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from carjax import terminal
from data_pipelines.formats import is_remote, write_bytes, write_text

_RENEWAL_SECONDS = 10.0
_POLLS_A_RENEWAL = 5
_MISSED_RENEWALS = 4


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Raises `filelock.Timeout` if another process holds `path`. A process that dies lets go of it."""
    with _leased(path) if is_remote(path) else filelock.FileLock(path).acquire(blocking=False):
        yield


@contextmanager
def _leased(path: Path) -> Iterator[None]:
    """The holder keeps rewriting the file. Watching it for a change needs no agreement between clocks."""

    def content() -> bytes | None:
        return path.read_bytes() if path.exists() else None

    def watch(expected: bytes, polls: int) -> None:
        for _ in range(polls):
            time.sleep(_RENEWAL_SECONDS / _POLLS_A_RENEWAL)
            if (found := content()) is None:
                return
            if found != expected:
                raise filelock.Timeout(str(path))

    def renew() -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with suppress(Exception):  # Each storage client has errors of its own. The next try may succeed.
                write_text(path, uuid.uuid4().hex)

    if (left := content()) is not None:
        terminal.say(f"Waiting up to {_MISSED_RENEWALS * _RENEWAL_SECONDS:.0f} s to see if {path} is in use.")
        watch(left, _MISSED_RENEWALS * _POLLS_A_RENEWAL)
    write_bytes(path, own := uuid.uuid4().hex.encode())
    watch(own, 1)  # Of two runs that start at once, the later one to write goes on.
    done, renewer = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        path.unlink(missing_ok=True)


@contextmanager
def read_locally(folder: Path) -> Iterator[Path]:
    """`folder`, or for one in a bucket a temporary copy of its files."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy_files(folder, Path(scratch))
        yield Path(scratch)


@contextmanager
def written_locally(folder: Path) -> Iterator[Path]:
    """`folder`, or for one in a bucket an empty temporary one whose files are then copied there."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        copy_files(Path(scratch), folder)


def copy_files(source: Path, target: Path) -> None:
    """JSON files come last, since they mark a folder as whole."""
    for file in sorted(filter(lambda x: x.is_file(), source.iterdir()), key=lambda x: x.suffix == ".json"):
        write_bytes(target / file.name, file.read_bytes())
