import numpy as np
import PIL.Image
import pytest

from data_pipelines.dataset import IGNORE, Classes
from data_pipelines.errors import UserError
from data_pipelines.masks import Encoding, read_mask, write_mask

COLORS = np.array([(0, 0, 0), (200, 0, 0), (128, 128, 128), (255, 255, 0)], np.uint8)
ENCODING = Encoding(
    {0: 0, 1: 1, 5: 2, 255: IGNORE}, dict(zip(map(tuple, COLORS), (0, 1, 2, IGNORE), strict=True))
)
INDICES = np.kron([[0, 1], [2, 3]], np.ones((10, 12), int))
VALUES = np.array([0, 1, 5, 255], np.uint8)[INDICES]
EXPECTED = np.array([0, 1, 2, IGNORE], np.uint8)[INDICES]


def with_palette(values):
    image = PIL.Image.fromarray(values)
    image.putpalette(np.random.default_rng(0).bytes(768))
    return image


FILES = {
    "grey.png": VALUES,
    "grey.tif": VALUES,
    "grey.bmp": VALUES,
    "16-bit.png": VALUES.astype(np.uint16),
    "palette.png": with_palette(VALUES),
    "grey-alpha.png": PIL.Image.fromarray(VALUES).convert("LA"),
    "grey-as-rgb.png": PIL.Image.fromarray(VALUES).convert("RGB"),
    "colours.png": COLORS[INDICES],
    "colours-alpha.png": PIL.Image.fromarray(COLORS[INDICES]).convert("RGBA"),
    "colours-off-by-one.png": COLORS[INDICES] ^ 1,
}


@pytest.mark.parametrize("name", FILES)
def test_every_encoding_gives_the_same_classes(tmp_path, save, name):
    mask = read_mask(save(tmp_path / name, FILES[name]), ENCODING)
    np.testing.assert_array_equal(mask, EXPECTED, strict=True)


def test_one_bit(tmp_path, save):
    np.testing.assert_array_equal(read_mask(save(tmp_path / "a.png", VALUES == 1), ENCODING), VALUES == 1)


def test_grey_class_colours_are_not_taken_for_values(tmp_path, save):
    np.testing.assert_array_equal(read_mask(save(tmp_path / "a.png", COLORS[[[0, 2]]]), ENCODING), [[0, 2]])


def test_a_palette_gives_its_colours_where_a_dataset_has_no_values(tmp_path, save):
    path = save(tmp_path / "a.png", PIL.Image.fromarray(COLORS[INDICES]).quantize(4))
    np.testing.assert_array_equal(read_mask(path, Encoding({}, ENCODING.colors)), EXPECTED)


def test_stray_colours_are_ignored_but_an_area_is_refused(tmp_path, save):
    rgb, expected = COLORS[INDICES], EXPECTED.copy()
    rgb[0, :3], expected[0, :3] = (9, 99, 9), IGNORE
    np.testing.assert_array_equal(read_mask(save(tmp_path / "a.png", rgb), ENCODING), expected)
    rgb[:3] = (9, 99, 9)
    with pytest.raises(UserError, match=r"b\.png .*\(9, 99, 9\)"):
        read_mask(save(tmp_path / "b.png", rgb), ENCODING)


@pytest.mark.parametrize("value", [np.uint8(3), np.uint16(256), np.int32(-1), np.float32(1.5)])
def test_an_unknown_value_is_refused_with_file_and_value(tmp_path, save, value):
    values = VALUES.astype(value.dtype)
    values[0, 0] = value
    with pytest.raises(UserError, match=rf"a\.tif .*: {value}\."):
        read_mask(save(tmp_path / "a.tif", values), ENCODING)


def test_a_jpeg_is_refused_whatever_its_name(tmp_path, save):
    with pytest.raises(UserError, match=r"a\.png is a JPEG"):
        read_mask(save(tmp_path / "a.png", VALUES, format="JPEG"), ENCODING)


@pytest.mark.parametrize(("values", "mode"), [(None, "P"), ((255, 0, 7), "P"), ((0, 300, 65535), "I;16")])
def test_a_written_mask_holds_the_users_values(tmp_path, values, mode):
    numbers = (INDICES % 3).astype(np.uint8)
    write_mask(tmp_path / "new/a.png", numbers, Classes(tuple("abc"), tuple(map(tuple, COLORS[:3])), values))
    with PIL.Image.open(tmp_path / "new/a.png") as image:
        assert image.mode == mode
        np.testing.assert_array_equal(image, np.array(values or range(3))[numbers])
        if mode == "P":
            np.testing.assert_array_equal(image.convert("RGB"), COLORS[numbers])
