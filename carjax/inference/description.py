"""What `model.json` says about a model."""

from dataclasses import asdict, dataclass
from typing import Any

from carjax.networks.segmenter import Architecture, Preprocessing
from data_pipelines.dataset import Classes


@dataclass(frozen=True)
class Description:
    architecture: Architecture
    classes: Classes
    dataset: str
    resolution: str
    """Of the pictures that it was trained on: `full`, or `half` the size of the dataset's files."""
    precision: str

    def to_json(self) -> dict[str, Any]:
        network = asdict(self.architecture)
        return {
            "preprocessing": network.pop("preprocessing"),
            "network": network,
            "classes": self.classes.names,
            "colors": self.classes.colors,
            "dataset": self.dataset,
            "resolution": self.resolution,
            "precision": self.precision,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Description":
        stored = content["preprocessing"]
        preprocessing = Preprocessing(tuple(stored["mean"]), tuple(stored["std"]), stored["bgr"])
        classes = Classes(tuple(content["classes"]), tuple(map(tuple, content["colors"])))
        return cls(
            Architecture(**content["network"], preprocessing=preprocessing),
            classes,
            content["dataset"],
            content["resolution"],
            content["precision"],
        )
