from pathlib import Path

import pytest

import carjax
from carjax.config import Settings, default_config
from carjax.workflows.settings_page import as_markdown
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition
from tests import tiny


def test_the_settings_page_is_current(pytestconfig):
    assert (pytestconfig.rootpath / "docs" / "settings.md").read_text() == as_markdown() + "\n", (
        "Run make docs"
    )


@pytest.mark.parametrize(("labeled", "count"), [(15, 15), ("15", 15), (1 / 30, 16), ("1/30", 16)])
def test_numbers_and_paths_may_stand_for_text(labeled, count):
    config = default_config()
    config.data.labeled, config.data.root = labeled, Path("somewhere")
    data = Settings.of(config).data
    assert data.root == "somewhere"
    assert len(partition(open_dataset("", "scenes"), data.labeled, 0).labeled) == count


def test_every_broken_rule_is_named_at_once():
    config = default_config()
    config.train.batch_size, config.data.crop, config.optimizer.learning_rate = 0, (321,), float("nan")
    with pytest.raises(carjax.UserError) as error:
        Settings.of(config)
    assert [line.split()[0] for line in str(error.value).splitlines()] == [
        "data.crop",
        "train.batch_size",
        "optimizer.learning_rate",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "crad"}, "method is 'crad'"),
        ({"model__backbone": "resnet19"}, "model.backbone is 'resnet19'"),
        ({"eval__split": "dev"}, "eval.split is 'dev'"),
        ({"eval__split": "hidden", "data__labeled": "all"}, "has no images, since training uses every mask"),
        ({"train__steps": 3}, "train.supervised_steps is 4"),
        ({"train__supervised_steps": 0, "train__labeled_weight": 0.0}, "both 0"),
    ],
)
def test_a_mistake_is_named_before_training(tmp_path, changes, message):
    with pytest.raises(carjax.UserError, match=message):
        carjax.run_experiment(tiny.config(**changes), tmp_path)
