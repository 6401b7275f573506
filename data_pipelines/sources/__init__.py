"""The datasets that can be opened by name, or recognised by their layout."""

from pathlib import Path

from data_pipelines.dataset import Dataset
from data_pipelines.errors import UserError
from data_pipelines.sources import camvid, cityscapes, scenes, voc

# Each module has `is_under(root)`, `load(root)` and `DOWNLOAD`, which says where to get the files.
_ON_DISK = {"voc": voc, "cityscapes": cityscapes, "camvid": camvid}


def open_dataset(root: str, name: str = "auto") -> Dataset:
    """Lists the dataset at or below `root` and verifies that its files exist. No picture is decoded."""
    if name == "scenes":
        return scenes.load()
    if name != "auto" and name not in _ON_DISK:
        raise UserError(f"There is no dataset {name!r}. Choose from auto, {', '.join(_ON_DISK)} and scenes.")

    folder = Path(root).expanduser().absolute()
    wanted = list(_ON_DISK) if name == "auto" else [name]
    found = [candidate for candidate in wanted if _ON_DISK[candidate].is_under(folder)]
    if len(found) > 1:
        raise UserError(f"{folder} holds {' and '.join(found)}. Point data.root at the folder of just one.")
    if not found:
        problem = (
            f"Found no {' or '.join(wanted)} in {folder}" if folder.exists() else f"{folder} does not exist"
        )
        downloads = "".join(f"\n  {candidate}: {_ON_DISK[candidate].DOWNLOAD}" for candidate in wanted)
        raise UserError(f"{problem}. Set data.root to the folder where the dataset is unpacked.{downloads}")
    return _ON_DISK[found[0]].load(folder)
