"""`carjax pack`."""

from pathlib import Path

from carjax import terminal
from data_pipelines.formats import local_path, refuse_existing, written_whole
from data_pipelines.packing import write_pack
from data_pipelines.sources import open_given


def pack(data: str | Path, out: str | Path, *, name: str = "auto") -> None:
    """Writes `data` to the new folder `out`, which then stands in for it. `name` is as `data.name`."""
    refuse_existing(folder := local_path(out))
    dataset = open_given(data, name)
    with written_whole(folder) as partial, terminal.progress_bar() as bar:
        write_pack(
            dataset,
            partial,
            lambda rows, total, split: bar.track(rows, total, description=f"Packing {split}"),
        )
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    pictures = terminal.counted(sum(map(len, dataset.splits.values())), "picture")
    terminal.say(f"Wrote {out}: {pictures} and the frames of their clips, in {size / 1e6:,.1f} MB.")
