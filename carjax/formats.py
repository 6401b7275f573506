"""The version of what carjax stores, and how its JSON files are read and written."""

import json
import re
from pathlib import Path
from typing import Any

from data_pipelines.errors import UserError

FORMAT_VERSION = 1
"""Of run folders, checkpoints and models. A release opens every version up to its own."""


def local_path(path: str | Path) -> Path:
    """`pathlib` would turn `gs://bucket` into a local folder named `gs:`."""
    if re.match(r"\w\w+:/", str(path)):
        raise UserError(f"{path} is not on a local or mounted disk. Give a folder that is.")
    return Path(path).expanduser()


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by carjax. Give a carjax run folder or model.")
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
    """Replaces the file in one move, so that an interruption leaves the old one."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
