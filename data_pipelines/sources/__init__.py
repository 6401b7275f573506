"""The datasets that can be opened by name, or recognised by their layout."""

from pathlib import Path

from data_pipelines.dataset import Dataset
from data_pipelines.errors import UserError, given_as_data
from data_pipelines.formats import any_path, is_remote, local_path
from data_pipelines.sources import camvid, cityscapes, folder, packed, prepared, scenes, voc

# Each module has `is_under(root)`, `load(root)` and `DOWNLOAD`, which says where to get the files.
_ON_DISK = {"voc": voc, "cityscapes": cityscapes, "camvid": camvid}
_FULL_CITYSCAPES = "cityscapes_full"


def open_given(data: str | Path, name: str = "auto", problems: list[str] | None = None) -> Dataset:
    """Opens the `DATA` of a command that has no settings: a folder, or the word `scenes`."""
    with given_as_data():
        return open_dataset(str(data), "scenes" if data == "scenes" else name, problems)


def open_dataset(root: str, name: str = "auto", problems: list[str] | None = None) -> Dataset:
    """Lists a public dataset at or below `root`, or packed data or the user's own folder at `root`.

    Nothing is decoded but the labelled part of a user's folder. `problems`, if given, takes what is wrong
    with that in place of an error.
    """
    if name == "scenes":
        return scenes.load()
    if name not in (names := ("auto", "folder", *_ON_DISK, _FULL_CITYSCAPES, prepared.PETS)):
        raise UserError(f"There is no dataset {name!r}. Choose from {', '.join(names)} and scenes.")

    path = any_path(root) if is_remote(root) else local_path(root).absolute()
    if packed.is_at(path):
        return packed.load(path, name)
    if is_remote(root):
        if (in_bucket := prepared.find(path, name)) is None:
            raise UserError(f"Found no packed data in {root}. Make it with `carjax pack`, and copy it there.")
        return in_bucket
    if name == "folder" or (name == "auto" and folder.is_at(path)):
        return folder.load(path, problems)
    wanted = [candidate for candidate in _ON_DISK if name.removesuffix("_full") in ("auto", candidate)]
    found = [candidate for candidate in wanted if _ON_DISK[candidate].is_under(path)]
    if len(found) > 1:
        raise UserError(f"{path} holds {' and '.join(found)}. Point data.root at the folder of just one.")
    if found:
        return (
            cityscapes.load(path, half=False) if name == _FULL_CITYSCAPES else _ON_DISK[found[0]].load(path)
        )
    if (from_tfds := prepared.find(path, name)) is not None:
        return from_tfds
    packed.refuse_part(path)
    if name == "auto" and folder.has_pictures(path):
        return folder.load(path, problems)  # It explains what belongs in masks/.
    problem = (
        f"Found no {' or '.join(wanted) or name} in {path}" if path.exists() else f"{path} does not exist"
    )
    cures = {"your own data": folder.LAYOUT} if name == "auto" else {}
    cures |= {candidate: _ON_DISK[candidate].DOWNLOAD for candidate in wanted}
    listed = "".join(f"\n  {candidate}: {cure}" for candidate, cure in cures.items())
    raise UserError(f"{problem}. Set data.root to the folder where the dataset is unpacked.{listed}")
