import json

import cv2
import numpy as np
import PIL.Image
import pytest

from data_pipelines.dataset import IGNORE
from data_pipelines.errors import UserError
from data_pipelines.masks import write_mask

IDS = np.zeros((32, 48), np.uint8)
IDS[4:20, 4:21], IDS[10:30, 26:45] = 1, 2
TWO = (IDS > 0).astype(np.uint8)
VOID = np.where(np.arange(48) < 3, IGNORE, IDS).astype(np.uint8)
COLORS = np.array([(0, 0, 0), (0, 160, 90), (200, 30, 0)], np.uint8)
RGB = COLORS[IDS]
BY_COLOR = "name,r,g,b\nground,0,0,0\ncat,0,160,90\ndog,200,30,0\n"
BY_VALUE = "name,value\nground,0\ncat,100\ndog,200\n"


def mode(pixels, name):
    return PIL.Image.fromarray(pixels).convert(name)


def palette(indices, colors=COLORS):
    image = PIL.Image.fromarray(indices)
    image.putpalette(np.resize(colors, 768).tobytes())
    return image


def shapes(*drawn):
    listed = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in drawn]
    return json.dumps({"shapes": listed, "imageHeight": 32, "imageWidth": 48})


CAT, DOG = [[4, 4], [20, 4], [20, 19], [4, 19]], [[44, 10], [26, 29]]
SHAPES = shapes(("dog", "rectangle", DOG), ("cat", "polygon", CAT))
DEPTHS = {
    "a.png": IDS,
    "b.png": palette(IDS),
    "c.png": IDS.astype(np.uint16),
    "d.png": mode(IDS, "LA"),
    "e.tif": IDS.astype(np.int32),
    "f.bmp": IDS,
    "g.png": mode(IDS, "RGB"),
    "h.tif": IDS.astype(np.float32),
}
WHITES = {
    "a.png": TWO * 255,
    "b.png": TWO > 0,
    "c.png": TWO.astype(np.uint16) * 65535,
    "d.png": mode(TWO * 255, "RGBA"),
    "e.png": np.dstack([0 * RGB, TWO * 255]),
}
COLORED = {"a.png": RGB, "b.png": mode(RGB, "RGBA"), "c.png": palette(2 - IDS, COLORS[::-1])}
SETS = {  # The masks, the table, the classes in every mask, and the values that predictions take.
    "depths": (DEPTHS, None, IDS, None),
    "0 and 255": (WHITES, None, TWO, (0, 255)),
    "0 and 255, listed": (WHITES, "name,value\nsea,0\nship,255", TWO, (0, 255)),
    "0 and 255, listed as 0 and 1": (WHITES, "name,value\nsea,0\nship,1", TWO, (0, 255)),
    "0 and 255, named": (WHITES, "name\nsea\nship", TWO, (0, 255)),
    "1-bit": ({"a.png": TWO > 0}, None, TWO, None),
    "1-bit, listed": ({"a.png": TWO > 0}, "name,value\nsea,0\nship,255", TWO, (0, 255)),
    "ids and 255": ({"a.png": VOID}, None, VOID, None),
    "ids and 255, listed": ({"a.png": VOID}, "name\na\nb\nc", VOID, None),
    "gaps": ({"a.png": IDS * 100}, None, IDS, (0, 100, 200)),
    "from 1": ({"a.png": TWO + 1}, None, TWO, (1, 2)),
    "above 255": ({"a.png": IDS.astype(np.uint16) * 1000}, None, IDS, (0, 1000, 2000)),
    "table order": ({"a.png": IDS}, "name,value\na,2\nb,1\nc,0", 2 - IDS, (2, 1, 0)),
    "colours": (COLORED, None, IDS, None),
    "colours, listed": (COLORED, BY_COLOR, IDS, None),
    "colours off by 2": ({"a.png": RGB, "b.png": RGB ^ 2}, None, IDS, None),
    "colours off by 2, listed": ({"a.png": RGB ^ 2}, BY_COLOR, IDS, None),
    "ids in one channel": ({"a.png": np.dstack([IDS, 0 * IDS, 0 * IDS])}, None, IDS, None),
    "a palette each": ({"a.png": palette(IDS), "b.png": COLORED["c.png"]}, None, IDS, None),
    "ids, colours listed": ({"a.png": IDS, "b.png": RGB}, BY_COLOR, IDS, None),
    "labelme": ({"a.json": SHAPES, "b.png": IDS}, None, IDS, None),
    "labelme, listed": ({"a.json": SHAPES, "b.png": RGB}, BY_COLOR, IDS, None),
    "labelme and white": (
        {"a.json": shapes(("x", "rectangle", DOG), ("x", "polygon", CAT)), "b.png": TWO * 255},
        None,
        TWO,
        (0, 255),
    ),
}


@pytest.mark.parametrize("name", SETS)
def test_each_encoding_gives_the_same_classes_also_with_predictions_among_it(
    with_masks, opened, tmp_path, name
):
    masks, table, expected, values = SETS[name]
    classes = with_masks(masks, table).classes
    assert classes.values == values
    write_mask(tmp_path / "masks/new.png", expected, classes)
    dataset = opened({"images/new.png": None, "masks/overlays/new.jpg": None, "masks/overlays/a.mp4": b""})
    assert "a.mp4" not in " ".join(dataset.notes)
    assert dataset.classes == classes
    assert len(dataset.train) == len(masks) + 1
    for record in dataset.train:
        np.testing.assert_array_equal(record.read()[1], expected, record.name, strict=True)


def test_a_prediction_that_an_editor_saved_as_rgb_keeps_its_classes(with_masks):
    colors = np.array(with_masks({"a.png": IDS}).classes.colors, np.uint8)
    np.testing.assert_array_equal(with_masks({"b.png": colors[IDS]}).train[1].read_mask(), IDS)


@pytest.mark.parametrize("table", [None, BY_COLOR])
def test_stray_colours_are_ignored_and_counted(with_masks, table):
    rgb, expected = RGB.copy(), IDS.copy()
    rgb[3, 4:20], expected[3, 4:20] = (0, 80, 45), IGNORE
    dataset = with_masks({"a.png": rgb}, table)
    np.testing.assert_array_equal(dataset.train[0].read_mask(), expected)
    assert "16 pixels in 1 of the masks are stray" in dataset.notes[-1]


def test_thin_lines_and_single_pixels_are_classes(with_masks):
    rgb, ids = RGB.copy(), IDS.copy()
    rgb[1, 5:40], ids[1, 5] = (9, 9, 200), 3
    assert len(with_masks({"a.png": rgb}).classes) == 4
    assert len(with_masks({"a.png": ids}).classes) == 4


def smooth(pixels, interpolation):
    return cv2.resize(
        cv2.resize(pixels, (37, 25), interpolation=cv2.INTER_AREA), (48, 32), None, 0, 0, interpolation
    )


@pytest.mark.parametrize(
    ("name", "pixels", "table", "expected"),
    [
        ("a.jpg", TWO * 255, None, TWO),
        ("a.jpg", COLORS[2 * TWO], None, TWO),
        ("a.png", smooth(TWO * 255, cv2.INTER_LINEAR), None, TWO),
        ("a.png", smooth(TWO * 255, cv2.INTER_LANCZOS4), None, TWO),
        ("a.jpg", IDS * 100, BY_VALUE, IDS),
        ("a.jpg", RGB, BY_COLOR, IDS),
        ("a.png", smooth(IDS * 100, cv2.INTER_LINEAR), BY_VALUE, IDS),
    ],
)
def test_blurred_masks_are_snapped(with_masks, name, pixels, table, expected):
    dataset = with_masks({name: pixels}, table)
    mask = dataset.train[0].read_mask()
    assert len(dataset.classes) == expected.max() + 1
    assert (mask == expected).mean() > 0.85
    assert ((mask != expected) & (mask != IGNORE)).mean() < 0.01
    assert "snapped" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("masks", "table", "message"),
    [
        ({"a.jpg": IDS * 100}, None, r"a\.jpg: JPEG .*classes\.csv"),
        ({"a.png": smooth(IDS * 100, cv2.INTER_LINEAR)}, None, r"a\.png: .*smooth"),
        ({"a.jpg": IDS}, "name\na\nb\nc", r"a\.jpg is a JPEG"),
        ({"a.png": None}, BY_COLOR, r"a\.png .*near no class"),
        ({"a.png": IDS * 100}, "name,value\na,0\nb,100", r"a\.png holds values .*: 200\."),
        ({"a.png": RGB}, BY_COLOR.replace("200", "99"), r"a\.png holds colours .*\(200, 30, 0\)"),
        ({"a.png": IDS, "b.png": RGB}, None, r"b\.png holds colours .*r,g,b"),
        ({"a.png": TWO * 255}, "name\na\nb\nc", r"a\.png holds values .*: 255\."),
        ({"a.png": 0 * IDS}, None, "fewer than two classes"),
        ({"a.png": IDS}, "name\n" + "\n".join(map(str, range(256))), "more classes than the 255"),
        ({"a.tif": IDS / np.float32(2)}, None, r"a\.tif .*fractions"),
        ({"a.json": SHAPES.replace("44", "NaN")}, None, r"a\.json .*no number"),
        ({"a.json": SHAPES.replace('"dog"', "null")}, None, r"a\.json .*no label"),
        ({"a.json": SHAPES[:-9]}, None, r"a\.json cannot be read"),
        ({"a.json": SHAPES}, "name\nbackground\ncat", r"a\.json .*'dog'"),
        ({"a.json": SHAPES}, "name\ncat\ndog", "called background"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_the_cause(with_masks, masks, table, message):
    with pytest.raises(UserError, match=message):
        with_masks(masks, table)


def test_labelme_names_the_classes_and_draws_circles(with_masks):
    drawn = shapes(("ball", "circle", [[20, 15], [26, 23]]), ("__ignore__", "rectangle", [[0, 0], [2, 31]]))
    dataset = with_masks({"a.json": drawn})
    assert dataset.classes.names == ("background", "ball")
    mask, radius = dataset.train[0].read_mask(), np.hypot(*np.mgrid[-15:17, -20:28])
    assert (mask[radius <= 10] == 1).all()
    assert (mask[radius > 11] != 1).all()
    assert (mask[:, :3] == IGNORE).all()


def test_white_masks_among_ids_get_a_warning(with_masks, caplog):
    with_masks({"a.png": TWO, "b.png": TWO * 255})
    assert "255 is ignored" in caplog.text
    assert "b.png" in caplog.text


def test_a_mask_that_changes_after_opening_is_not_misread(with_masks, put):
    (record,) = with_masks({"a.png": IDS}).train
    put({"masks/a.png": IDS * 3})
    with pytest.raises(UserError, match=r"a\.png changed"):
        record.read()
