"""Reading and writing video files. Frames count from 0 in the order they are shown, whatever their timing."""

import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_pipelines.dataset import Image
from data_pipelines.errors import UserError
from data_pipelines.files import natural_order

if TYPE_CHECKING:
    import av

_CURE = "Replace it with a good copy, or encode it again: ffmpeg -i VIDEO NEW.mp4"
_TICK = Fraction(1, 60_000)

# Each thread keeps the decoder it used last: no lock is needed, and open files are as few as threads.
_last_read = threading.local()


def frames_of(path: str | Path) -> Iterator[Image]:
    """Every frame in turn, as `Video.read` gives it."""
    return iter(Video(path))


def in_frame_order(paths: Iterable[Path]) -> list[Path]:
    """The pictures of a folder of frames, with 2.png before 10.png."""
    return sorted(paths, key=lambda path: natural_order(path.stem))


class Video:
    """A video file whose frames can be read in any order, from any thread, turned as a player shows them.

    Opening reads the file through without decoding, and keeps 8 bytes for each frame.

    Attributes:
        frame_rate: Frames a second, on average.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        times, keys = array("q"), array("q")
        with self._opened() as (container, stream):
            self.frame_rate = float(stream.average_rate or stream.guessed_rate or 0)
            self._tick = float(stream.time_base or 0)
            # AVI has no times of showing, so FFmpeg guesses them, and may guess them out of order.
            self._is_timed = container.format.name != "avi"
            for packet in container.demux(stream):
                if packet.size and packet.pts is not None:
                    if packet.is_keyframe:
                        keys.append(packet.pts)
                    # A file that was cut without encoding starts with frames that are never shown.
                    if keys and packet.pts >= keys[0] and not packet.is_discard:
                        times.append(packet.pts)
        if not times:
            raise UserError(f"{self.path} holds no frames. {_CURE}")
        self._times, self._key_times = np.sort(times), np.array(keys)
        self._key_numbers = np.searchsorted(self._times, self._key_times)

    def __len__(self) -> int:
        return len(self._times)

    def __iter__(self) -> Iterator[Image]:
        return (_upright(frame) for _, frame in self._decode(0))

    def read(self, number: int) -> Image:
        """One frame. It is cheapest just after the frame that this thread read last, or after a key frame."""
        if not 0 <= number < len(self):
            raise IndexError(f"{self.path} has no frame {number}.")
        video, position, frames = vars(_last_read).pop("cursor", (None, 0, None))
        if video is not self or not self.key_frame_before(number) <= position <= number:
            frames = self._decode(self._key_index(number))
        frame = next(frame for found, frame in frames if found == number)
        _last_read.cursor = self, number + 1, frames
        return _upright(frame)

    def seconds(self, number: int) -> float:
        """When a frame is shown, counted from the first."""
        return float(self._times[number] - self._times[0]) * self._tick

    def key_frame_before(self, number: int) -> int:
        """The frame from which decoding has to start, to reach frame `number`."""
        return int(self._key_numbers[self._key_index(number)])

    def _key_index(self, number: int) -> int:
        return int(np.searchsorted(self._key_numbers, number, side="right")) - 1

    def _decode(self, key: int) -> Iterator[tuple[int, "av.VideoFrame"]]:
        """The numbered frames from the `key`th key frame on."""
        start, number = int(self._key_times[key]), int(self._key_numbers[key])
        with self._opened() as (container, stream):
            if key > 1:  # Some formats land late, and passing over packets costs little.
                container.seek(int(self._key_times[key - 1]), stream=stream)
            packets = dropwhile(lambda packet: packet.pts != start, container.demux(stream))
            frames = (frame for packet in packets for frame in packet.decode())
            for frame in dropwhile(lambda frame: frame.pts is not None and frame.pts < start, frames):
                # Counting on past a lost frame would pair every later mask with the wrong picture.
                if number == len(self) or (self._is_timed and frame.pts != self._times[number]):
                    break
                yield number, frame
                number += 1
        if number < len(self):
            raise UserError(f"{self.path} cannot be decoded at frame {number}. {_CURE}")

    @contextmanager
    def _opened(self) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
        import av  # Only now, so that work on pictures does not wait for FFmpeg to load.

        failure = av.FFmpegError  # A paused decoder may be closed at exit, when `av` has been emptied.
        try:
            with av.open(str(self.path)) as container:
                if not container.streams.video:
                    raise UserError(f"{self.path} holds no video, only sound or data. Remove it.")
                yield container, container.streams.video[0]
        except failure as error:
            raise UserError(f"{self.path} cannot be read as a video ({error.strerror}). {_CURE}") from error


@contextmanager
def writing_mp4(path: Path, frame_rate: float) -> Iterator[Callable[[float, Image], None]]:
    """Gives a function that adds the frame to show at some second. All take the size of the first.

    The file plays even if an error ends it early. Odd sides grow by one pixel, as players demand.
    """
    import av

    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264",
            rate=Fraction(frame_rate).limit_denominator(1001),
            options={"preset": "veryfast", "crf": "18", "colorspace": "smpte170m"},
        )
        codec = stream.codec_context
        stream.time_base = codec.time_base = _TICK
        last = -1

        def add(seconds: float, image: Image) -> None:
            nonlocal last
            even = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], mode="edge")
            if last < 0:
                codec.height, codec.width = even.shape[:2]
            last = max(last + 1, round(seconds / _TICK))
            frame = av.VideoFrame.from_ndarray(even).reformat(codec.width, codec.height, "yuv420p")
            frame.pts, frame.time_base = last, _TICK
            container.mux(stream.encode(frame))

        try:
            yield add
        finally:
            if last >= 0:
                container.mux(stream.encode())


def _upright(frame: "av.VideoFrame") -> Image:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
