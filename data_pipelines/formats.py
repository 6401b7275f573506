"""The version of what carjax stores, and how its files are named, read and written."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_pipelines.errors import UserError

FORMAT_VERSION = 1
"""Of run folders, checkpoints, models and packed data. A release opens every version up to its own."""


def local_path(path: str | Path) -> Path:
    """`pathlib` would turn `gs://bucket` into a local folder named `gs:`."""
    if re.match(r"\w\w+:/", str(path)):
        raise UserError(f"{path} is not on a local or mounted disk. Give a folder that is.")
    return Path(path).expanduser()


def any_path(path: str | Path) -> Path:
    """As `local_path`, or for `gs://` an `etils.epath.Path`, which has the methods that runs use."""
    if not is_remote(path):
        return local_path(path)
    import fsspec
    from etils import epath

    # gcsfs would remember each listing for ever, and miss what Orbax and other hosts write.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return epath.Path(path)


def is_remote(path: str | Path) -> bool:
    return str(path).startswith("gs://")


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by carjax. Give a run folder, a model or packed data.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, which is newer than this carjax. Upgrade carjax."
        )


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_version(content, path)
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION} | content, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces the file in one move, so that a kill, a power cut or a full disk leaves the old one."""
    if is_remote(path):  # An object appears only when it is whole.
        path.write_bytes(content)
        return
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}). Mend that, and try again.") from error
    finally:
        partial.unlink(missing_ok=True)


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def refuse_existing(path: Path, *, as_file: bool = False) -> None:
    """An empty folder may be filled."""
    if os.path.lexists(path) and (as_file or not path.is_dir() or any(path.iterdir())):
        kind = "file" if as_file else "folder"
        raise UserError(f"{path} already exists. Choose a new {kind}, or remove that one.")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Where to write a file or a folder that then appears at `path` whole or not at all, and over nothing."""
    refuse_existing(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        yield (partial := Path(scratch, "whole"))
        refuse_existing(path, as_file=partial.is_file())  # Writing can take minutes.
        if not path.exists():
            partial.replace(path)
            return
        # An empty folder stays, since a shell may be in it. The JSON file, which marks it, comes last.
        for file in sorted(partial.iterdir(), key=lambda file: file.suffix == ".json"):
            shutil.move(file, path / file.name)
