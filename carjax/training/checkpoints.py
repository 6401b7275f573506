"""Orbax checkpoints. Each holds the whole train state and describes the model that it would deliver."""

import logging
import os
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from carjax import hardware, hosts
from carjax.inference.description import Description
from carjax.inference.model import Model, network_blueprint
from carjax.inference.video_model import as_model
from carjax.training.state import TrainState
from data_pipelines.errors import UserError
from data_pipelines.formats import FORMAT_VERSION, check_version, is_remote

T = TypeVar("T")


class _Unreadable(UserError):
    pass


class Saved(NamedTuple):
    step: int
    seconds: float
    description: Description
    has_teacher: bool


class Checkpoints(AbstractContextManager):
    """Saves are asynchronous and atomic. Leaving the context waits for the last one.

    Every host makes the same calls, and saves and reads its own part of the arrays.
    """

    def __init__(self, folder: Path, keep: int | None = None, also: int = 0):
        """Keeps the newest `keep`, and that of the step `also`.

        Without `keep` the folder is only read, which is safe while a run writes to it.
        """
        policies = ocp.training.preservation_policies
        self._folder, self._is_writer = folder, keep is not None
        self._open = partial(
            ocp.training.Checkpointer,
            folder if is_remote(folder) else folder.absolute(),
            preservation_policy=policies.AnyPreservationPolicy(
                [policies.LatestN(keep), policies.CustomSteps([also])]
            ),
        )
        self._checkpointer, self._has_saved = self._open(), False
        # Each of Orbax's threads would log a failed save at length, and it is raised here anyway.
        logging.getLogger("absl").addFilter(self._has_no_traceback)

    def __exit__(self, *_: object) -> None:
        try:
            with self._writing():
                self._checkpointer.close()
        finally:
            logging.getLogger("absl").removeFilter(self._has_no_traceback)

    def _has_no_traceback(self, record: logging.LogRecord) -> bool:
        return not record.exc_info

    @property
    def steps(self) -> list[int]:
        return sorted(checkpoint.step for checkpoint in self._checkpointer.checkpoints)

    def save(self, state: TrainState, step: int, seconds: float, description: Description) -> None:
        tree = _as_tree(state)
        about = {
            "format_version": FORMAT_VERSION,
            "seconds": seconds,
            "model": description.to_json(),
            "has_teacher": state.teacher is not None,
            "checksums": _checksums(tree),
        }
        with self._writing():
            if not self._has_saved:
                # Orbax clears half-written saves in a thread, which only a save waits for.
                self._checkpointer.close()
                self._checkpointer, self._has_saved = self._open(cleanup_tmp_directories=True), True
            # Forced, since Orbax otherwise skips a save while the one before is still being written.
            self._checkpointer.save_async(step, tree, force=True, custom_metadata=about)

    def wait(self) -> None:
        with self._writing():
            self._checkpointer.wait()

    def newest(self, read: Callable[[int], T]) -> T:
        """`read` of the newest step that can be read. A run that goes on moves the newer ones aside."""
        failures: dict[int, _Unreadable] = {}
        for step in reversed(self._some_steps()):
            try:
                result = read(step)
            except _Unreadable as error:
                failures[step] = error
                continue
            # Not before one has been read: until then the fault may lie in the machine and not in the files.
            for damaged, failure in failures.items():
                kept = f" It is kept as {self._set_aside(damaged)}." if self._is_writer else ""
                logging.getLogger(__name__).warning(f"{failure}{kept} Falling back to step {step}.")
            return result
        raise UserError(
            f"{next(iter(failures.values()))} There is no earlier one that can. Restore it from a copy, "
            "or train in another --workdir."
        )

    def about(self, step: int) -> Saved:
        about = self._about(step)
        with self._reading(step):
            return Saved(step, about["seconds"], Description.from_json(about["model"]), about["has_teacher"])

    def restore(self, step: int, like: TrainState) -> TrainState:
        """`like` gives the shapes and shardings, which need not be those of the run that saved."""
        tree = self._load(step, _as_tree(like))
        return jax.tree.unflatten(jax.tree.structure(like), [tree[name] for name in _as_tree(like)])

    def model(self, step: int | None = None) -> Model:
        """Reads only the delivered segmenter, of `step` or of the newest."""
        if step is None:
            return self.newest(self.model)
        saved = self.about(step)
        shapes = network_blueprint(saved.description).shapes
        names = {
            path: f"teacher/{kind}/{path}" if saved.has_teacher else f"networks/{kind}/segmenter/{path}"
            for kind, arrays in shapes._asdict().items()
            for path in arrays
        }
        replicated, _ = hardware.shardings()
        wanted = {
            _escape(names[path]): jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated)
            for path, x in shapes.arrays.items()
        }
        tree = hosts.whole(self._load(step, wanted, in_part=True))
        variables = shapes.filled_from({path: tree[_escape(name)] for path, name in names.items()})
        return as_model(saved.description, variables)

    def _some_steps(self) -> list[int]:
        if not self.steps:
            raise UserError(f"{self._folder} holds no checkpoint yet. Let the run go on until it saves one.")
        return self.steps

    def _about(self, step: int) -> dict[str, Any]:
        if step not in self._some_steps():
            raise UserError(
                f"{self._folder} has no step {step}. Choose from {', '.join(map(str, self.steps))}."
            )

        def read() -> dict[str, Any]:
            about: Any = self._checkpointer.metadata(step).custom_metadata
            return {"format_version": about["format_version"], **about}

        with self._reading(step):
            about = hosts.together(read)
        check_version(about, self._folder / str(step))
        return about

    def _load(self, step: int, wanted: dict[str, Any], *, in_part: bool = False) -> dict[str, Any]:
        about, context = self._about(step), ocp.Context()
        context.pytree.loading.partial_load = in_part
        # Orbax's own barrier would wait in vain for a host whose part is damaged.
        context.multiprocessing.primary_host = hosts.index()
        context.multiprocessing.active_processes = {hosts.index()}
        with self._reading(step), context:
            tree = hosts.together(lambda: self._checkpointer.load(step, wanted))
            for name, found in _checksums(tree).items():
                if found != about["checksums"].get(name, found):
                    raise ValueError(f"{name} has changed since it was saved")
        return tree

    def _set_aside(self, step: int) -> Path:
        def move() -> str:
            names = (f"damaged-checkpoint-{step}{f'-{again}' if again else ''}" for again in count())
            name = next(name for name in names if not (self._folder.parent / name).exists())
            (self._folder / str(step)).rename(self._folder.parent / name)
            return name

        kept = self._folder.parent / hosts.on_first(move)
        self._checkpointer.reload()
        return kept

    @contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore have no common error for damaged files.
            raise _Unreadable(
                f"The checkpoint {self._folder / str(step)} cannot be read ({_cause(error)})."
            ) from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UserError(
                f"A checkpoint could not be written to {self._folder} ({_cause(error)}). The earlier ones "
                "are intact. If the disk is full, make room. The same command resumes the run."
            ) from error


def _cause(error: BaseException) -> str:
    """TensorStore's messages run to pages, and hold the system's error number if there is one."""
    while error.__cause__:
        error = error.__cause__
    if number := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(number[1]))
    return textwrap.shorten(f"{type(error).__name__}: {error}", 160)


def _checksums(tree: dict[str, jax.Array]) -> dict[str, int]:
    """The sum of each array's bit patterns, however it is divided. Orbax reads a changed value in silence."""

    def own_part(x: jax.Array) -> int:
        parts = (np.asarray(shard.data) for shard in x.addressable_shards if shard.replica_id == 0)
        return sum(int(part.view(f"u{part.itemsize}").sum(dtype=np.uint64)) for part in parts)

    parts = hosts.gathered(lambda: {name: own_part(x) for name, x in tree.items()})
    return {name: sum(part[name] for part in parts) % 2**32 for name in tree}


def _as_tree(state: TrainState) -> dict[str, Any]:
    """One flat dictionary, so that the stored form depends on no class of ours or of Optax."""
    leaves = jax.tree.leaves_with_path(state)
    return {_escape(jax.tree_util.keystr(path, simple=True, separator="/")): leaf for path, leaf in leaves}


def _escape(name: str) -> str:
    """Orbax would read a slash as a folder."""
    return name.replace("/", ":")
