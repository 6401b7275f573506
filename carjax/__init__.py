"""Semi-supervised semantic segmentation in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from carjax.config import default_config
    from carjax.workflows.check import check
    from carjax.workflows.evaluate import evaluate
    from carjax.workflows.export import export
    from carjax.workflows.load import load
    from carjax.workflows.pack import pack
    from carjax.workflows.predict import predict
    from carjax.workflows.report import report
    from carjax.workflows.train import run_experiment, train
    from data_pipelines.errors import UserError

__version__ = "0.1.0"
__all__ = [
    "UserError",
    "check",
    "default_config",
    "evaluate",
    "export",
    "load",
    "pack",
    "predict",
    "report",
    "run_experiment",
    "train",
]

_MODULES = {
    "UserError": "data_pipelines.errors",
    "check": "carjax.workflows.check",
    "default_config": "carjax.config",
    "evaluate": "carjax.workflows.evaluate",
    "export": "carjax.workflows.export",
    "load": "carjax.workflows.load",
    "pack": "carjax.workflows.pack",
    "predict": "carjax.workflows.predict",
    "report": "carjax.workflows.report",
    "run_experiment": "carjax.workflows.train",
    "train": "carjax.workflows.train",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `carjax --help` and `carjax.ops` do not wait for the whole toolkit."""
    if name not in _MODULES:
        raise AttributeError(f"module 'carjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
