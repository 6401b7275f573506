"""What the step becomes on many devices. Nothing is run. `benchmarks/scaling.py` is the paper-size form."""

from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh

from benchmarks import programs
from benchmarks.traffic import ROWS, Chip, Traffic
from carjax import hardware
from carjax.config import Settings
from tests import tiny
from tests.devices import mesh_of, with_eight

CLASSES, SIDE, CELLS = 6, 70, 9 * 9
NETWORKS = {
    "tdc": {"model__head": "pspnet"},
    "unimatch": {"model__backbone": "dinov2_tiny", "model__head": "dpt"},
}


def settings(method, batch_size, **changes):
    sizes = {"train__batch_size": batch_size, "data__crop": (SIDE, SIDE), "data__clip_frames": 2}
    changes = NETWORKS.get(method, {}) | sizes | changes
    return Settings.of(tiny.config(method=method, train__precision="bfloat16", **changes))


def compiled_for_eight(method, platform, changes):
    """The traffic, and the rows that each cuDNN attention gets.

    JAX's own rules partition that call. Only its kernel, which needs a GPU, is replaced.
    """
    rows = []

    def forward(queries, keys, values, *_, is_training, **__):
        rows.extend(map(len, (queries, keys, values)))
        return [queries * keys * values, queries[..., 0].mT.astype(jnp.float32)][: 1 + is_training]

    def backward(queries, keys, values, *others, **_):
        statistics, result, grad = others[-3:]
        rows.extend(map(len, (queries, keys, values, statistics, result, grad)))
        common = grad * result * statistics.mT[..., None].astype(grad.dtype)
        return [x * common for x in (queries, keys, values)]

    with mock.patch.multiple(
        programs.cudnn,
        _dot_product_attention_fwd_p=SimpleNamespace(bind=forward),
        _dot_product_attention_bwd_p=SimpleNamespace(bind=backward),
    ):
        lowered = programs.lower(settings(method, 8 * ROWS, **changes), CLASSES, mesh_of(8), platform)
        rows.clear()
        # Partitioning happens while compiling, which a cached program would skip.
        with jax._src.config.enable_compilation_cache(platform != "cuda"):
            jax._src.compilation_cache.reset_cache()
            compiled = lowered.compile(programs.UNOPTIMIZED)
        jax._src.compilation_cache.reset_cache()
    return Traffic.of(compiled.as_text()), set(rows)


@pytest.mark.parametrize(
    ("method", "platform", "changes", "partner_rows", "labeled_rows", "attention_rows"),
    [
        ("card", "cuda", {}, 1, 4, {1, 2}),
        ("tdc", "tpu", {"train__fsdp": True}, 0, 0, set()),
        ("unimatch", "cuda", {}, 2 * ROWS, 0, {1, 3}),
        ("card_tdc", "cpu", {}, 2, 6, set()),
    ],
    ids=["card", "tdc", "unimatch", "card_tdc"],
)
def test_no_images_or_feature_maps_are_gathered(
    method, platform, changes, partner_rows, labeled_rows, attention_rows
):
    traffic, rows = with_eight(compiled_for_eight, method, platform, changes)
    assert traffic.other == 0
    assert traffic.sums > 0
    assert bool(traffic.weights) == bool(changes)
    # A partner is three colours and two labels a pixel.
    assert traffic.mixing <= partner_rows * SIDE**2 * 5 * 4
    assert traffic.labels == labeled_rows * 8 * ROWS * CELLS * 4
    assert rows == {ROWS * streams for streams in attention_rows}


@pytest.mark.parametrize("method", ["ifr", "cps", "cct", "cac"])
def test_the_baselines_exchange_only_sums_and_cacs_negatives(method):
    drawn = 8 * ROWS * 2
    traffic, _ = with_eight(compiled_for_eight, method, "tpu", {"cac__negatives": drawn})
    assert traffic.sums > 0
    assert traffic.mixing == 0
    # Each direction and each pass gathers them anew. The maps that they come from are 81 times as large.
    assert traffic.other + traffic.labels <= (method == "cac") * 8 * drawn * (128 + 1) * 4


def traffic_of_a_shuffle():
    replicated, divided = hardware.shardings()
    shuffle = jax.jit(lambda x, order: x[order], in_shardings=(divided, replicated), out_shardings=divided)
    arguments = jnp.zeros((8 * ROWS, 5, 3)), jnp.zeros(8 * ROWS, int)
    return Traffic.of(shuffle.lower(*arguments).compile().as_text())


def test_a_gathered_batch_would_be_noticed():
    assert with_eight(traffic_of_a_shuffle).other >= 8 * ROWS * 5 * 3 * 4


@pytest.mark.parametrize("method", ["card", "tdc", "unimatch"])
def test_the_step_lowers_for_64_tpu_chips(method):
    mesh = AbstractMesh((64,), ("batch",))
    text = programs.lower(settings(method, 64), CLASSES, mesh, "tpu").as_text()
    assert "mhlo.num_partitions = 64" in text
    assert "stablehlo.convolution" in text
    assert "LayoutConstraint" not in text
    assert "CustomSPMDPartitioning" not in text


def test_the_estimate_adds_work_and_exchanges():
    chip = Chip(flops_per_second=10, bytes_per_second=100, seconds_per_exchange=0.5, seconds_per_label=2)
    traffic = Traffic(exchanges=3, sums=400, labels=32, mixing=50)
    assert chip.seconds(70, traffic, 8, chips=1, rows=ROWS) == pytest.approx(7 + 2)
    assert chip.seconds(70, traffic, 8, chips=4, rows=2 * ROWS) == pytest.approx(
        14 + 16 + (2 * 432 * 3 / 4 + 50) / 100 + 1.5
    )
