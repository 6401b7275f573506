"""Steadying a video's masks with what the last frame showed."""

import cv2
import numpy as np

from carjax.inference.windows import Planes
from data_pipelines.dataset import Image
from data_pipelines.motion import optical_flow

CARRY = 0.6
"""The weight of the past, where the last frame matches this one exactly."""
TOLERANCE = 20.0
"""A mismatch of this many levels of colour leaves 1/e of that weight."""
_NEIGHBOURHOOD = (5, 5)


class Steadier:
    """A running mean of probabilities along optical flow.

    The past counts only where the flow explains the new frame, so a cut or an uncovered area starts afresh.
    """

    def __init__(self) -> None:
        self._last: tuple[Image, Planes] | None = None

    def __call__(self, frame: Image, planes: Planes) -> Planes:
        if self._last is not None and self._last[0].shape == frame.shape:
            last_frame, last_planes = self._last
            height, width = frame.shape[:2]
            flow = optical_flow(frame, last_frame)
            x = flow[..., 0] + np.arange(width, dtype=np.float32)
            y = flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]

            def moved(values: np.ndarray) -> np.ndarray:
                return cv2.remap(values, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

            differences = cv2.absdiff(frame, moved(last_frame)).astype(np.float32)
            mismatch = cv2.blur(differences @ np.full(3, 1 / 3, np.float32), _NEIGHBOURHOOD)
            was_in_view = (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)
            weight = CARRY * np.exp(-((mismatch / TOLERANCE) ** 2)) * was_in_view
            planes = planes + weight * (np.stack([moved(plane) for plane in last_planes]) - planes)
        self._last = frame.copy(), planes  # A camera may fill the same array again.
        return planes
