import sys

import numpy as np
import pytest
from safetensors.numpy import save

from carjax import UserError
from carjax.networks.weight_files import read_tensors

KERNEL = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)


class MakesAFolderWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).mkdir, (self.path,)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "the format of the COCO file"])
def test_a_state_dict_is_read(torch, tmp_path, zipped):
    torch.save(
        {"conv1.weight": torch.tensor(KERNEL)}, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped
    )
    np.testing.assert_equal(read_tensors(str(tmp_path / "w.pth")), {"conv1.weight": KERNEL})


def test_a_data_parallel_training_checkpoint_is_unwrapped(torch, tmp_path):
    kernel = torch.nn.Parameter(torch.tensor(KERNEL).bfloat16())
    torch.save({"epoch": 3, "state_dict": {"module.conv1.weight": kernel}}, tmp_path / "w.pth")
    np.testing.assert_equal(read_tensors(str(tmp_path / "w.pth")), {"conv1.weight": KERNEL})


def test_a_pickled_object_is_refused_without_being_run(torch, tmp_path):
    torch.save({"conv1.weight": MakesAFolderWhenUnpickled(tmp_path / "ran")}, tmp_path / "w.pth")
    with pytest.raises(UserError, match="more than tensors"):
        read_tensors(str(tmp_path / "w.pth"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"hello", b"Request blocked"], ids=repr)
def test_a_failed_download_is_called_damaged(torch, tmp_path, content):
    (tmp_path / "w.pth").write_bytes(content)
    with pytest.raises(UserError, match=r"w\.pth.*damaged"):
        read_tensors(str(tmp_path / "w.pth"))


def test_a_pth_file_without_pytorch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "w.pth").touch()
    with pytest.raises(UserError, match="pip install torch"):
        read_tensors(str(tmp_path / "w.pth"))


def test_a_truncated_safetensors_file_is_refused(tmp_path):
    (tmp_path / "w.safetensors").write_bytes(save({"conv1.weight": KERNEL})[:-4])
    with pytest.raises(UserError, match="not a whole safetensors file"):
        read_tensors(str(tmp_path / "w.safetensors"))


def test_a_missing_file_is_not_taken_for_a_hugging_face_name(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"model\.weights is 'data/coco\.pth'.*no such file"):
        read_tensors("data/coco.pth")
