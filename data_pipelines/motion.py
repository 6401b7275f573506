"""Optical flow by OpenCV's DIS (Kroeger et al., 2016), which needs no weights."""

import cv2
import numpy as np
from jaxtyping import Float32

from data_pipelines.dataset import Image, Mask

Flow = Float32[np.ndarray, "height width 2"]
"""The (x, y) step from each place in one frame to the same thing in another."""

FLOW_STRIDE = 4
"""Video models move their logits on a grid this much coarser than the frame."""

_SMALLEST_SIDE = 32  # DIS refuses a picture that is too small for its pyramid.


def optical_flow(frame: Image, other: Image) -> Flow:
    """Where each pixel of `frame` lies in `other`, in pixels."""
    height, width = frame.shape[:2]
    greys = (
        _extended(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), max(height, _SMALLEST_SIDE), max(width, _SMALLEST_SIDE)
        )
        for image in (frame, other)
    )
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*greys, None)  # type: ignore[call-overload]
    return flow[:height, :width]


def coarse_flow(frame: Image, other: Image) -> Flow:
    """`optical_flow` between cells of `FLOW_STRIDE` pixels a side, in cells."""
    rows, columns = (-(-length // FLOW_STRIDE) for length in frame.shape[:2])
    flow = _extended(optical_flow(frame, other), rows * FLOW_STRIDE, columns * FLOW_STRIDE)
    return cv2.resize(flow, (columns, rows), interpolation=cv2.INTER_AREA) / FLOW_STRIDE


def warp_mask(mask: Mask, flow: Flow) -> Mask:
    """Each pixel takes the label nearest to where `flow` points. The border extends outwards."""
    places = flow + np.indices(flow.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    return cv2.remap(mask, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _extended(x: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.copyMakeBorder(x, 0, height - x.shape[0], 0, width - x.shape[1], cv2.BORDER_REPLICATE)
