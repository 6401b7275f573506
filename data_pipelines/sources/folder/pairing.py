"""Finding the picture that each mask belongs to."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from data_pipelines import files
from data_pipelines.errors import UserError
from data_pipelines.sources.folder import labelme
from data_pipelines.sources.folder.pictures import Picture, Pictures, folder_of, named_files, number_in
from data_pipelines.sources.folder.report import Report

# An ending is a word after a separator or a number. Never a number, or a_1 would pair with a_2.
_ENDING = re.compile(r"(?<=[^/])[-_. ]+(?=[^\W\d_])|(?<=\d)(?=[^\W\d_])")


def pair_masks(root: Path, pictures: Pictures, report: Report) -> dict[Picture, Path]:
    """The mask of each picture that has one."""
    masks = _list_masks(root / "masks", pictures, report)
    renamed = _names_by_ending(masks, pictures.files, report)
    pairs: dict[Picture, Path] = {}
    for name, path in masks.items():
        with report.catching():
            picture = pictures.files.get(renamed.get(name, name)) or _frame(name, path, root, pictures)
            if pairs.setdefault(picture, path) != path:
                raise UserError(f"{pairs[picture]} and {path} are both masks of {picture}. Remove one.")
    return pairs


def _list_masks(folder: Path, pictures: Pictures, report: Report) -> dict[str, Path]:
    has_overlays = any(name.startswith("overlays/") for name in pictures.files)

    def is_no_mask(path: Path) -> bool:
        # Overlays come along when the whole output of `predict` is copied in.
        return (path.is_relative_to(folder / "overlays") and not has_overlays) or labelme.is_side_file(path)

    found = named_files(folder, files.PICTURE_SUFFIXES | {".json"}, report, skip=is_no_mask)
    if not found:
        report.problems.append(
            f"{folder} is missing or holds no masks. Put there a PNG or a Labelme JSON file for each picture "
            "that is labelled, under the picture's name: masks/a.png for images/a.jpg, and "
            "masks/clip/000123.png for frame 123 of videos/clip.mp4."
        )
    return found


def _frame(name: str, path: Path, root: Path, pictures: Pictures) -> Picture:
    """The frame of a video file that a mask is named after."""
    video, number = folder_of(name), number_in(name)
    if video in pictures.damaged:
        raise UserError(f"{path} has no picture: {pictures.damaged[video]}")
    footage = pictures.videos.get(video)
    if footage is None or footage.source is None:
        raise UserError(
            f"{path} has no picture: there is no {name} in {root / 'images'} or {root / 'videos'}. "
            "Give the mask its picture's name and subfolder, or remove it."
        )
    if number is None or number not in footage.numbers:
        raise UserError(
            f"{path} names no frame of {footage.source.path}. Name it by a number from 000000 to "
            f"{footage.numbers[-1]:06d}."
        )
    return footage.picture(number)


def _names_by_ending(masks: Collection[str], pictures: Collection[str], report: Report) -> dict[str, str]:
    """The pictures' names for masks that differ from them by endings that are constant in their folder."""
    renamed: dict[str, str] = {}
    pictures_in = _by_folder(pictures)
    for folder, names in _by_folder(masks).items():
        # Masks from `predict` keep the whole name of their picture, whatever the others do.
        exact, rest = [n for n in names if n in pictures], [n for n in names if n not in pictures]
        endings: dict[str, list[str]] = {}
        for picture in pictures_in.get(folder, ()) if rest else ():
            for base, ending in _splits(picture):
                endings.setdefault(base, []).append(ending)
        taken = {ending for found in endings.values() for ending in found if ending}
        votes = Counter(
            (theirs, own)
            for name in rest
            for base, own in _splits(name)
            for theirs in endings.get(base, ())
            if own not in taken  # 7_left is not the mask of 7_right.
        )
        for (theirs, own), _ in votes.most_common(1):
            if all(name.endswith(theirs) for name in exact):
                renamed |= {name: name.removesuffix(own) + theirs for name in rest if name.endswith(own)}
                if (
                    note := f"Masks named NAME{own} go with pictures named NAME{theirs}."
                ) not in report.notes:
                    report.notes.append(note)
    return renamed


def _splits(name: str) -> list[tuple[str, str]]:
    """Every way to read `name` as a base and an ending, from the shortest ending, which is none."""
    cuts = [match.start() for match in _ENDING.finditer(name, name.rfind("/") + 1)]
    return [(name[:cut], name[cut:]) for cut in (len(name), *reversed(cuts))]


def _by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(folder_of(name), []).append(name)
    return folders
