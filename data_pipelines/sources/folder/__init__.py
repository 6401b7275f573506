"""A user's own folder: stills and videos, a few masks, and perhaps classes.csv and val/."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_pipelines.dataset import Classes, Dataset, Record, even_sample
from data_pipelines.errors import UserError, some_of
from data_pipelines.images import find_white_level
from data_pipelines.problems import refuse
from data_pipelines.sources.folder.legend import make_legend, with_one_white
from data_pipelines.sources.folder.matching import Match, describe, match
from data_pipelines.sources.folder.pictures import Picture
from data_pipelines.sources.folder.repeats import repeats
from data_pipelines.sources.folder.report import Report
from data_pipelines.sources.folder.split import Split, read_split, record
from data_pipelines.sources.folder.table import read_table

LAYOUT = "put pictures in images/ or videos in videos/, and masks for a few of them in masks/"
ADDING_VIDEO = "put video files, or folders of consecutive frames, in videos/"

_VAL = "val/"
_WHITE_SAMPLE = 32


def has_pictures(root: Path) -> bool:
    return (root / "images").is_dir() or (root / "videos").is_dir()


def is_at(root: Path) -> bool:
    return has_pictures(root) and (root / "masks").is_dir()


def load(root: Path, problems: list[str] | None = None) -> Dataset:
    """Trains on `root`, and scores on the labelled pictures in `root/val`, which may be absent.

    Args:
        problems: If given, takes what would be refused. A picture whose mask has one counts as unlabelled.
    """
    if not has_pictures(root):
        problem = "has no images/ or videos/" if root.exists() else "does not exist"
        raise UserError(f"{root} {problem}. Set data.root to a folder of your own, and there {LAYOUT}.")
    report = Report()
    train = read_split(root, report)
    val = read_split(root / _VAL, report) if (root / _VAL).is_dir() else None
    classes, matches = _read_masks(root, [train, val] if val else [train], report)
    white_level = _white_level(train, report)

    left_out = set(repeated := repeats(train, val) if val else [])
    if train.labels and train.labels.keys() <= left_out:
        report.problems.append(
            f"Every labelled picture of {root} is also in {root / _VAL}. Keep each in one place."
        )
    if problems is None:
        refuse(report.problems, str(root))
    else:
        problems += report.problems
    if repeated:
        report.warn(
            f"Leaving out of training what is also in {root / _VAL}, {len(repeated):,} in all: "
            f"{some_of(repeated)}."
        )

    def records(split: Split, pictures: Sequence[Picture], prefix: str) -> tuple[Record, ...]:
        paths = {picture: label.survey.path for picture, label in split.labels.items()}
        readers = {picture: matches[path].checked() for picture, path in paths.items() if path in matches}
        return tuple(record(picture, prefix, white_level, readers.get(picture)) for picture in pictures)

    def list_frames() -> Iterator[Record]:
        listed = {*train.chosen, *left_out}
        yield from (record(p, "", white_level) for p in train.neighbours() if p not in listed)
        if val:
            yield from (record(p, _VAL, white_level) for p in val.neighbours() if p not in val.labels)

    splits = {
        "train": records(train, [picture for picture in train.chosen if picture not in left_out], ""),
        "val": records(val, [picture for picture in val.chosen if picture in val.labels], _VAL)
        if val
        else (),
    }
    return Dataset(
        "folder",
        classes,
        splits["train"],
        splits,
        scored_split="val",
        aliases=_aliases(root, train),
        list_frames=list_frames,
        frames_download=ADDING_VIDEO,
        white_level=white_level,
        notes=tuple(report.notes),
    )


def _read_masks(root: Path, splits: Sequence[Split], report: Report) -> tuple[Classes, dict[Path, Match]]:
    """The classes and how to read each mask that has no problem."""
    surveys = [label.survey for split in splits for label in split.labels.values()]
    table, matches, before = None, {}, len(report.problems)
    if (root / "classes.csv").exists():
        with report.catching():
            table = read_table(root / "classes.csv", report)
    if surveys and len(report.problems) == before:  # With half a table, good masks would seem wrong.
        with report.catching():
            surveys = with_one_white(surveys, table)
            legend = make_legend(surveys, table)
            for survey in surveys:
                with report.catching():
                    matches[survey.path] = match(survey, legend)
    if not matches:
        return Classes((), ()), {}
    describe(list(matches.values()), legend, report)
    return legend.classes, matches


def _aliases(root: Path, train: Split) -> dict[str, str]:
    """What a list may call a labelled picture, less any suffix: its path, both paths, or a still's stem."""
    stems = Counter(Path(picture.name).name for picture in train.pictures.files.values())
    aliases: dict[str, str] = {}
    for picture, label in train.labels.items():
        if picture.source is None:
            path, mask = picture.path.relative_to(root), label.survey.path.relative_to(root).with_suffix("")
            names = [path.with_suffix("").as_posix(), f"{path.as_posix()} {mask.as_posix()}"]
            if picture.video is None and stems[stem := Path(picture.name).name] == 1:
                names.append(stem)
            aliases |= dict.fromkeys(names, picture.name)
    return aliases


def _white_level(train: Split, report: Report) -> int | None:
    groups = (list(train.labels), list(train.pictures.files.values()))
    sample = {p.path for group in groups for p in even_sample(group, _WHITE_SAMPLE) if p.source is None}
    if white_level := find_white_level(sample):
        report.notes.append(f"16-bit pictures are scaled so that {white_level:,} is white.")
    return white_level
