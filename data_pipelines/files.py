"""Finding and listing a dataset's files."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from data_pipelines.errors import UserError, some_of

PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".ts", ".webm", ".wmv"})
_SEARCH_DEPTH = 3  # Reaches data/voc/VOCdevkit/VOC2012 from data/.


def find_holder(root: Path, marker: str) -> Path | None:
    """The folder nearest to `root`, at or below it, that holds the relative path or pattern `marker`."""
    for depth in range(_SEARCH_DEPTH + 1):
        for path in sorted(root.glob("*/" * depth + marker)):
            if not _is_clutter(path.relative_to(root)):
                return path.parents[marker.count("/")]
    return None


def pictures_in(folder: Path, ending: str = "") -> dict[str, Path]:
    """The pictures below `folder` whose stems end in `ending`, by stem without it, in order."""
    pictures: dict[str, Path] = {}
    for path in walk(folder):
        if path.suffix.lower() in PICTURE_SUFFIXES and path.stem.endswith(ending):
            name = path.stem.removesuffix(ending)
            if name in pictures:
                raise UserError(f"{pictures[name]} and {path} both stand for {name}. Remove one of them.")
            pictures[name] = path
    return dict(sorted(pictures.items()))


def require(names: Iterable[str], files: Mapping[str, object], folder: Path) -> None:
    """Refuses a `folder` whose `files` lack one of `names`."""
    if missing := sorted(set(names) - files.keys()):
        raise UserError(f"{folder} has no file for {some_of(missing)}. Unpack the dataset again.")


def pairs_in(
    image_folder: Path, mask_folder: Path, image_ending: str = "", mask_ending: str = ""
) -> dict[str, tuple[Path, Path]]:
    """Picture and mask files by name, from two folders that must match one to one."""
    images, masks = pictures_in(image_folder, image_ending), pictures_in(mask_folder, mask_ending)
    if not images:
        raise UserError(f"{image_folder} is missing or holds no pictures. Unpack the dataset again.")
    require(images, masks, mask_folder)
    require(masks, images, image_folder)
    return {name: (image, masks[name]) for name, image in images.items()}


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without the mark that Windows programs put first."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Restore it.") from error


def read_lines(path: Path) -> list[str]:
    """The lines of a list file, stripped, without the blank ones."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterable[Path]:
    """The files below `folder`, without clutter. Unlike Path.rglob, this enters linked folders."""
    if (real := folder.resolve()) not in above:  # A link may lead back up.
        for path in sorted(folder.glob("*")):
            if not _is_clutter(Path(path.name)):
                yield from walk(path, (*above, real)) if path.is_dir() else [path]


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts 2.png before 10.png."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _is_clutter(path: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
