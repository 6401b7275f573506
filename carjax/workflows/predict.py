"""`carjax predict`."""

import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from carjax import terminal
from carjax.inference.model import Scales
from carjax.inference.suggestions import Suggester
from carjax.training.run_folder import RunFolder
from carjax.workflows.load import load
from carjax.workflows.prediction_files import OutFolder
from carjax.workflows.prediction_inputs import Footage, Source, find_inputs
from carjax.workflows.prediction_streams import Streams
from data_pipelines.errors import UserError, some_of
from data_pipelines.files import read_lines
from data_pipelines.videos import Video


def predict(
    model: str | Path,
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    step: int | None = None,
    *,
    confidence: bool = False,
    flip: bool = False,
    scales: Scales = None,
    steady: bool = True,
    frames: bool = False,
    suggest: int = 10,
    suggest_by: str = "spread",
) -> list[Path]:
    """Writes masks and overlays for the pictures and videos at or below `inputs`. See `docs/predict.md`.

    Returns:
        The mask of each picture file, and the folder of masks of each video file.

    Raises:
        UserError: Before writing anything, if a file of the user's could be lost. Or after all the
            others are done, if some files could not be read.
    """
    folder = OutFolder(out, confidence=confidence)
    given = [inputs] if isinstance(inputs, str | Path) else inputs
    found = find_inputs(given, as_frames=frames, is_output=folder.holds)
    stills = [each for each in found if isinstance(each, Source)]
    videos = [each for each in found if isinstance(each, Footage)]
    folder.check(stills, videos, suggestions=bool(suggest))
    loaded, run = load(model, step), RunFolder(model)
    averaging = loaded.averaging(flip, scales)
    if videos:
        loaded.follower(averaging, steady=steady)  # Refuses now what this model cannot do.

    labeled = set(read_lines(run.labeled)) if run.labeled.exists() else set()
    suggester = Suggester[Source](suggest, suggest_by, len(loaded.classes), lambda x: _is_among(x, labeled))
    with Streams(loaded, averaging, folder, suggester.add) as streams:
        streams.stills(stills)
        for video in videos:
            streams.video(video, steady=steady)

    if streams.written:
        terminal.say(f"Wrote {terminal.counted(streams.written, 'mask')} to {out}.")
    if suggestions := suggester.suggestions():
        _write_suggestions(suggestions, folder)
        terminal.say(f"{folder.suggestions} lists what to label next.")
    if failed := streams.failed:
        total = len(stills) + sum(len(video.frames) or 1 for video in videos)
        raise UserError(
            f"{len(failed):,} of the {total:,} {'files' if videos else 'pictures'} could not be read: "
            f"{some_of(failed, limit=3)}." + f" The masks of the others are in {out}." * bool(streams.written)
        )
    return [mask for each in found for mask in folder.masks(each)]


def _is_among(source: Source, names: Collection[str]) -> bool:
    """A run names its pictures by the ends of their paths, wherever the data lies."""
    name = source.path.absolute().with_suffix("").as_posix()
    if source.frame is not None:
        name += "/" + source.name.rpartition("/")[2]
    parts = unicodedata.normalize("NFC", name).split("/")
    return any("/".join(parts[start:]) in names for start in range(len(parts)))


def _write_suggestions(suggestions: Sequence[Source], folder: OutFolder) -> None:
    """Each line has the picture to label and its predicted mask. A video's frame is saved for the purpose."""
    lines, videos = [], dict[Path, Video]()
    for source in suggestions:
        picture = source.path
        if source.frame is not None:
            videos[picture] = video = videos.get(picture) or Video(picture)
            folder.save(picture := folder.frame_to_label(source), video.read(source.frame), compress_level=1)
        lines.append(f"{picture}\t{folder.mask(source)}\n")
    with folder.writing(folder.suggestions) as path:
        path.write_text("".join(lines), encoding="utf-8", errors="surrogateescape")
