import subprocess
import sys

import pytest

from carjax.config import Settings
from carjax.networks.pretrained import load_pretrained
from data_pipelines.errors import UserError
from experiments import (
    card_camvid_small,
    card_cityscapes,
    card_voc,
    demo,
    tdc_camvid,
    tdc_cityscapes,
    unimatch_cityscapes,
    unimatch_voc,
)


@pytest.mark.parametrize("experiment", [demo, card_camvid_small, card_voc, card_cityscapes])
def test_a_config_defaults_to_card_with_the_backbones_own_weights(experiment):
    settings = Settings.of(experiment.get_config())
    assert (settings.method, settings.model.weights, settings.card.vote) == ("card", "default", "balanced")


@pytest.mark.parametrize(("experiment", "crop"), [(card_voc, (321, 321)), (card_cityscapes, (256, 512))])
def test_the_paper_form_has_the_papers_numbers(experiment, crop):
    settings = Settings.of(experiment.get_config("paper"))
    train, optimizer, card = settings.train, settings.optimizer, settings.card
    assert (settings.model.backbone, settings.data.crop, settings.data.scales) == ("resnet101", crop, (1, 1))
    assert (train.supervised_steps, train.epochs, train.batch_size, train.labeled_weight) == (
        10_000,
        40,
        8,
        0,
    )
    assert (optimizer.name, optimizer.learning_rate, optimizer.weight_decay) == ("sgd", 1e-3, 5e-4)
    assert (card.vote, card.noisy_percentile, card.progressive) == ("printed", 60, True)
    assert settings.self_training.teacher_decay == 0.999


@pytest.mark.parametrize(("experiment", "crop"), [(tdc_cityscapes, (256, 512)), (tdc_camvid, (200, 240))])
def test_the_tdc_configs_have_the_authors_numbers(experiment, crop):
    settings = Settings.of(experiment.get_config())
    assert (settings.method, settings.model.head, settings.data.crop) == ("tdc", "pspnet", crop)
    assert (settings.train.steps, settings.train.batch_size, settings.data.clip_frames) == (40_000, 4, 5)
    assert (settings.tdc.weight, settings.tdc.ramp_steps, settings.tdc.initial_scale) == (0.2, 4000, 1)


@pytest.mark.parametrize("experiment", [tdc_cityscapes, tdc_camvid])
@pytest.mark.parametrize(("form", "rate"), [("accel", 5e-4), ("dff", 5e-4), ("davss", 1e-4)])
def test_the_video_forms_build_on_pspnet_101(experiment, form, rate):
    settings = Settings.of(experiment.get_config(form))
    assert (settings.method, settings.model.backbone, settings.video.model) == ("tdc", "resnet101", form)
    assert (settings.video.learning_rate, settings.video.key_interval, settings.video.flow) == (
        rate,
        5,
        "dis",
    )


@pytest.mark.parametrize(
    ("experiment", "numbers"), [(unimatch_voc, (518, 60, 16)), (unimatch_cityscapes, (798, 180, 8))]
)
def test_the_unimatch_configs_have_the_authors_numbers(experiment, numbers):
    settings = Settings.of(experiment.get_config())
    assert (settings.data.crop[0], settings.train.epochs, settings.train.batch_size) == numbers
    assert settings.optimizer.learning_rate * settings.optimizer.head_multiplier == pytest.approx(2e-4)
    assert (settings.unimatch.threshold, settings.self_training.teacher_decay) == (0.95, 0.996)


def test_the_paper_form_for_voc_asks_for_the_coco_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"Download http.*resnet101COCO"):
        load_pretrained(Settings.of(card_voc.get_config("paper")).model, classes=21)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Usage"),
        (["--config=experiments/nothing.py"], "experiments/nothing.py"),
        (["--config=experiments/demo.py:paper"], "has no forms"),
        (["--config=experiments/demo.py", "--config.data.crop", "97", "98"], "'98' belongs to no flag"),
        (["--config=experiments/demo.py", "--config.data.labeled=1/0"], "data.labeled is '1/0'"),
        (["--config=experiments/card_voc.py:papre"], "no form 'papre'"),
        (["--config=experiments/demo.py", "--config.train.stpes=5"], "no setting 'stpes'. Did you mean"),
        (["--config=experiments/demo.py", "--config.train.steps=many"], "many"),
        (["--config=experiments/card_voc.py", "--config.data.root=nowhere"], "data.root"),
    ],
)
def test_a_mistake_ends_with_one_message(pytestconfig, flags, message):
    command = [sys.executable, "-m", "experiments.main", *flags]
    output = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert output.returncode == 2
    assert message in output.stderr
    assert "Traceback" not in output.stderr
