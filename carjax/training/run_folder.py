"""A run's folder: its layout, and the guards that keep one experiment from overwriting another."""

import dataclasses
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

import carjax
from carjax.config import Settings
from carjax.schema import walk
from carjax.training.buckets import locked
from data_pipelines.clips import Clip, Source, Streams
from data_pipelines.errors import UserError
from data_pipelines.formats import any_path, partial_of, read_json, write_json, write_text

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "pillow")
# These leave the weights as they are. The first ones only locate data, which is compared by its names.
FREE_ON_RESUME = (
    "data.name",
    "data.root",
    "data.labeled",
    "train.log_every",
    "train.fsdp",
    "train.rematerialize",
    "eval.",
    "checkpoint.",
)


class RunFolder:
    def __init__(self, path: str | Path):
        self.path = any_path(path)
        self.config = self.path / "config.json"
        self.labeled = self.path / "labeled.txt"
        self.metrics = self.path / "metrics.jsonl"
        self.results = self.path / "results.json"
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.preview = self.path / "preview.png"
        self.report = self.path / "report.html"
        self.exhibits = self.path / "report.json"
        self.estimate = self.path / "estimate"
        self._lock = self.path / ".lock"

    def is_run(self) -> bool:
        """Other projects use the same file names, so only the content of `config.json` tells."""
        return self.config.is_file() and b'"carjax":' in self.config.read_bytes()

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other runs out of it."""
        # A kill may have come before `config.json` was whole, and a bucket may list a folder within itself.
        own = (self._lock, partial_of(self.config), self.path)
        has_content = self.path.exists() and (
            self.path.is_file() or any(x not in own for x in self.path.iterdir())
        )
        if has_content and not self.is_run():
            raise UserError(f"{self.path} is not empty and is not a carjax run. Choose another --workdir.")
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(locked(self._lock))
            except filelock.Timeout:
                raise UserError(
                    f"Another run is using {self.path}. Stop it, or choose another --workdir."
                ) from None
            if not self.is_run():
                write_json(self.config, {"versions": _versions()})
            yield

    def record(self, settings: Settings, streams: Streams) -> None:
        """Writes what is needed to repeat the run."""
        write_json(
            self.config,
            {
                "settings": dataclasses.asdict(settings),
                "data": fingerprints(streams),
                "versions": _versions(),
            },
        )
        write_text(self.labeled, "".join(f"{record.name}\n" for record in streams["labeled"]))

    def settings(self) -> Settings:
        if not (self.is_run() and self.labeled.exists()):
            raise UserError(f"{self.path} is not a run that has started. Give a run's --workdir.")
        return Settings.of(read_json(self.config)["settings"])

    def check_same_experiment(self, settings: Settings, streams: Streams) -> None:
        stored = read_json(self.config)
        before = {name: value for name, value, _ in walk(Settings.of(stored["settings"]))}
        # A finished run's score is not replaced by another kind. `carjax evaluate` gives those.
        fixed = ("eval.split", "eval.limit", "eval.video") if self.results.exists() else ()
        changes = [
            f"{name} was {before[name]!r} and is now {value!r}"
            for name, value, _ in walk(settings)
            if value != before[name] and (name in fixed or not name.startswith(FREE_ON_RESUME))
        ]
        # Other settings change what is drawn too, so the data is named only if they are the same.
        changes = changes or [
            f"the {name} images differ (data.root, data.labeled)"
            for name, fingerprint in fingerprints(streams).items()
            if fingerprint != stored["data"].get(name)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds another experiment: {'; '.join(changes)}. "
                "Restore those settings to resume it, or choose another --workdir."
            )


def _versions() -> dict[str, str]:
    return {"carjax": carjax.__version__} | {name: version(name) for name in _LIBRARIES}


def fingerprints(streams: Streams) -> dict[str, Any]:
    def names(item: Source) -> str:
        return " ".join(frame.name for frame in item.candidates) if isinstance(item, Clip) else item.name

    return {
        name: hashlib.sha256("\n".join(map(names, items)).encode()).hexdigest()
        for name, items in streams.items()
    }
