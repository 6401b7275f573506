from pathlib import Path

import jax
import pytest

from carjax import hardware


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="It is the CPU's flags that decide")
@pytest.mark.parametrize(
    ("flags", "expected"),
    [("avx2 avx512f avx512_bf16", "bfloat16"), ("avx2 avx512f", "float32"), (None, "float32")],
    ids=["with the instructions", "without", "no Linux"],
)
def test_a_cpu_gets_bfloat16_only_if_it_multiplies_it(flags, expected, tmp_path, monkeypatch):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(hardware, "Path", lambda name: tmp_path / Path(name).name)
    assert hardware.compute_dtype("auto").name == expected
    assert hardware.compute_dtype("bfloat16").name == "bfloat16"
