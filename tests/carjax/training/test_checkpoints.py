import shutil

import jax
import numpy as np
import pytest

from carjax import UserError
from carjax.inference.description import Description
from carjax.networks.segmenter import Architecture
from carjax.networks.variables import Variables
from carjax.training import checkpoints as module
from carjax.training.checkpoints import Checkpoints
from carjax.training.state import TrainState
from data_pipelines import formats
from data_pipelines.dataset import Classes
from tests.disks import full_disk

CLASSES = Classes(("a", "b"), ((0, 0, 0), (9, 9, 9)))
DESCRIPTION = Description(Architecture("resnet_tiny", 2), CLASSES, "folder", "full", "float32")


def state(step):
    noise = np.random.default_rng(step).integers(2**32, size=100_000, dtype=np.uint32)
    return jax.device_put(TrainState(np.int32(step), np.zeros(2, np.uint32), Variables({"w": noise}, {}), {}))


def save(folder, *steps, keep=2):
    with Checkpoints(folder, keep) as checkpoints:
        for step in steps:
            checkpoints.save(state(step), step, 0.0, DESCRIPTION)


def newest(folder, keep=2):
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state(0))
    with Checkpoints(folder, keep) as checkpoints:
        found = checkpoints.newest(lambda step: checkpoints.restore(step, like))
    np.testing.assert_array_equal(found.networks.params["w"], state(int(found.step)).networks.params["w"])
    return found.step


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(step):
    path = step / max((found := files(step)), key=lambda name: len(found[name]))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def empty_every_file(step):
    for name in files(step):
        (step / name).write_bytes(b"")


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "checkpoints", 1, 2)
    return tmp_path / "checkpoints"


@pytest.mark.parametrize("damage", [flip_a_bit, empty_every_file, lambda step: shutil.rmtree(step / "state")])
def test_a_damaged_checkpoint_falls_back_aloud_and_only_a_writer_moves_it(folder, damage, caplog):
    damage(folder / "2")
    damaged = files(folder / "2")
    assert newest(folder, keep=None) == 1
    assert "checkpoints/2 cannot be read" in caplog.text
    assert files(folder / "2") == damaged
    assert newest(folder) == 1
    save(folder, 2, 3, 4)
    assert files(folder.parent / "damaged-checkpoint-2") == damaged


def test_nothing_is_moved_when_no_checkpoint_can_be_read(folder):
    flip_a_bit(folder / "1")
    flip_a_bit(folder / "2")
    before = files(folder.parent)
    with pytest.raises(UserError, match=r"checkpoints/2 cannot be read.*no earlier one"):
        newest(folder)
    assert files(folder.parent) == before


def test_a_checkpoint_from_a_newer_release_is_refused_and_not_taken_for_damaged(folder, monkeypatch):
    monkeypatch.setattr(module, "FORMAT_VERSION", 99)
    save(folder, 3)
    with pytest.raises(UserError, match="Upgrade carjax"):
        newest(folder)


def test_a_full_disk_costs_no_earlier_checkpoint(folder, caplog):
    with full_disk(), pytest.raises(UserError, match=r"could not be written .*File too large"):
        save(folder, 3, 4, keep=1)
    assert "Traceback" not in caplog.text
    assert newest(folder) == 2
    save(folder, 3, keep=1)
    assert [path.name for path in folder.iterdir()] == ["3"]


def test_a_full_disk_leaves_the_old_file(tmp_path):
    formats.write_text(path := tmp_path / "results.json", "old")
    with full_disk(), pytest.raises(UserError, match=r"results\.json cannot be written"):
        formats.write_bytes(path, bytes(200_000))
    assert list(files(tmp_path).values()) == [b"old"]


def test_only_a_save_clears_a_half_written_one(tmp_path):
    """Otherwise Orbax's thread for that would outlive a run that ends early, and print a traceback."""
    save(tmp_path, 1)
    (half := tmp_path / "2.orbax-checkpoint-tmp").mkdir()
    assert newest(tmp_path) == 1
    assert half.exists()
    save(tmp_path, 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "3"]
