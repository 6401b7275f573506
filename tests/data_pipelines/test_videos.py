from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import av
import numpy as np
import pytest

from data_pipelines.errors import UserError
from data_pipelines.videos import Video, frames_of

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
KINDS = {
    "a.mp4": B_FRAMES,
    "a.mov": B_FRAMES,
    "a.mkv": B_FRAMES,
    "a.avi": B_FRAMES,
    "a.ts": B_FRAMES,
    "open-gop.mp4": {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"},
    "mpeg4.avi": {"codec": "mpeg4", "bf": "2"},
    "mpeg2.mts": {"codec": "mpeg2video", "bf": "2"},
    "a.wmv": {"codec": "wmv2"},
    "a.webm": {"codec": "libvpx-vp9", "deadline": "realtime", "qmax": "8", "crf": "4"},
    "variable-rate.mp4": {"times": [number + number**2 // 9 for number in range(40)]},
    "variable-rate.mkv": {"times": [number + number**2 // 9 for number in range(40)]},
    "dropped-frames.avi": {"codec": "mpeg4", "times": [number + number // 7 for number in range(40)]},
    "odd.mp4": {"size": (33, 47)},
}


def numbers_shown(frames):
    return [round(frame[20:, 20:].mean() / 5) for frame in frames]


@pytest.mark.parametrize("name", KINDS)
def test_a_frame_is_the_same_in_any_order(tmp_path, save_video, name):
    path = save_video(tmp_path / name, **KINDS[name])
    frames, video = list(frames_of(path)), Video(path)
    assert numbers_shown(frames) == list(range(40))
    assert frames[0].shape == (*KINDS[name].get("size", (32, 48)), 3)
    assert len(video) == 40
    order = np.random.default_rng(0).permutation(40).tolist()
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(video.read, order)), [frames[n] for n in order])


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path, save_video):
    path = save_video(tmp_path / "a.mp4")
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert numbers_shown(frames_of(path)) == list(range(40))


def test_frames_that_an_edit_hides_are_not_counted(tmp_path, save_video):
    video = Video(save_video(tmp_path / "a.mp4", times=list(range(-3, 37))))
    assert numbers_shown(video) == list(range(3, 40))
    assert numbers_shown(map(video.read, [20, 0, 5])) == [23, 3, 8]


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_rotation_tag_is_applied(tmp_path, save_video, rotation):
    plain = Video(save_video(tmp_path / "a.mp4", 3)).read(2)
    turned = Video(save_video(tmp_path / "b.mp4", 3, rotation=rotation))
    np.testing.assert_array_equal(turned.read(2), np.rot90(plain, rotation // 90))
    assert turned.frame_rate == 25


def test_the_frames_of_a_clip_share_one_seek(tmp_path, save_video):
    video = Video(save_video(tmp_path / "a.mp4", g="30", sc_threshold="0"))
    with mock.patch("av.open", wraps=av.open) as opened:
        assert numbers_shown(map(video.read, [3, 4, 11, 25])) == [3, 4, 11, 25]
    assert opened.call_count == 1


@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_file_is_named(tmp_path, save_video, kept):
    path = save_video(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=r"a\.mp4"):
        frames_of(path)


def test_a_damaged_frame_never_shifts_the_later_ones(tmp_path, save_video):
    path = save_video(tmp_path / "a.mp4")
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][10]
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(size) + content[start + size :])
    with pytest.raises(UserError, match=r"a\.mp4"):
        list(frames_of(path))
    assert numbers_shown([Video(path).read(30)]) == [30]
