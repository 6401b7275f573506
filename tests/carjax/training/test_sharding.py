import os
import re
import subprocess
import sys

import numpy as np

COMPILE = """
import jax, numpy as np
from carjax.config import Settings
from carjax.methods import METHODS
from carjax.networks.segmenter import Architecture
from carjax.training.step import Trainer
from tests import tiny

config = tiny.config(self_training__mix="none", train__precision="bfloat16")
method = METHODS["card"](Settings.of(config), 6)
trainer, stage = Trainer(method, Architecture("resnet_tiny", 6)), method.stages()[-1]
state = trainer.enter(stage, trainer.initial_state({}))
crops = {"image": np.zeros((4, 161, 161, 3), np.uint8), "valid": np.ones((4, 161, 161), bool)}
batch = {"unlabeled": crops, "labeled": crops | {"mask": np.zeros((4, 161, 161), np.uint8)}}
step = trainer.step(stage).lower(state, batch).compile()
assert np.isfinite(step(state, batch)[1]["loss"])
print(step.as_text())
"""


def test_a_sharded_step_gathers_no_images_or_feature_maps(pytestconfig):
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    program = subprocess.check_output(
        [sys.executable, "-c", COMPILE], cwd=pytestconfig.rootpath, env=os.environ | devices, text=True
    )
    assert " all-reduce(" in program
    moved = re.findall(r"= \(?\w+\[([\d,]*)\][^=]* (?:all-gather|all-to-all|collective-permute)\(", program)
    # One label or confidence for each cell of the batch's 21x21 maps may travel, for class-balanced samples.
    assert all(np.prod([int(side) for side in shape.split(",") if side]) <= 8 * 21 * 21 for shape in moved), (
        moved
    )
