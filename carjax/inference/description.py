"""What `model.json` says about a model."""

from dataclasses import asdict, dataclass, field
from typing import Any

from carjax.networks.propagation import VideoArchitecture
from carjax.networks.segmenter import Architecture, Preprocessing
from data_pipelines.dataset import Classes


@dataclass(frozen=True)
class Description:
    architecture: Architecture | VideoArchitecture
    classes: Classes
    dataset: str
    resolution: str
    """Of the pictures that it was trained on: `full`, or `half` the size of the dataset's files."""
    precision: str
    resize: float = 1.0
    """Pictures are shrunk by this factor before the network sees them."""
    window: int | None = None
    """The side of the largest square that it then sees at once."""
    white_level: int | None = None
    """Of 16-bit pictures."""
    scales: tuple[float, ...] = (1.0,)
    """Predictions are averaged over these, unless the caller gives others."""
    size: tuple[int, int] | None = field(default=None, compare=False)
    """The height and width of a typical training picture. It changes no prediction."""

    @property
    def segmenter(self) -> Architecture:
        """The network, or a video model's for key frames."""
        return self.architecture if isinstance(self.architecture, Architecture) else self.architecture.key

    def to_json(self) -> dict[str, Any]:
        return _network_to_json(self.architecture) | {
            "classes": self.classes.names,
            "colors": self.classes.colors,
            "dataset": self.dataset,
            "resolution": self.resolution,
            "precision": self.precision,
            "values": self.classes.values,
            "input": {"resize": self.resize, "window": self.window, "white_level": self.white_level},
            "scales": self.scales,
            "size": self.size,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Description":
        values = tuple(content.get("values") or ()) or None
        classes = Classes(tuple(content["classes"]), tuple(map(tuple, content["colors"])), values)
        return cls(
            _network_from_json(content),
            classes,
            content["dataset"],
            content["resolution"],
            content["precision"],
            scales=tuple(content.get("scales", cls.scales)),
            size=tuple(content.get("size") or ()) or None,
            **content["input"],
        )


def _network_to_json(architecture: Architecture | VideoArchitecture) -> dict[str, Any]:
    """A video model is its key segmenter's entries, and `video` beside them."""
    network = asdict(architecture)
    if isinstance(architecture, Architecture):
        return {"preprocessing": network.pop("preprocessing"), "network": network}
    del network["key"]
    network["update"] = architecture.update and _network_to_json(architecture.update)
    return _network_to_json(architecture.key) | {"video": network}


def _network_from_json(content: dict[str, Any]) -> Architecture | VideoArchitecture:
    if video := content.get("video"):
        update = video["update"] and _segmenter_from_json(video["update"])
        return VideoArchitecture(**video | {"key": _segmenter_from_json(content), "update": update})
    return _segmenter_from_json(content)


def _segmenter_from_json(content: dict[str, Any]) -> Architecture:
    stored = content["preprocessing"]
    preprocessing = Preprocessing(tuple(stored["mean"]), tuple(stored["std"]), stored["bgr"])
    return Architecture(**content["network"], preprocessing=preprocessing)
