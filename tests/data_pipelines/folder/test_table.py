import numpy as np
import pytest

from data_pipelines.dataset import IGNORE, Classes
from data_pipelines.errors import UserError

IDS = np.kron([[0, 1, 2]], np.ones((32, 16))).astype(np.uint8)
COLORS = ((0, 0, 0), (9, 99, 9), (200, 0, 0))
MASKS = {"a.png": np.array(COLORS, np.uint8)[IDS]}
TABLE = "name,r,g,b\nVoid,0,0,0\nforêt,9,99,9\n=<b>/1,200,0,0\n"


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace("name,r,g,b", "Class Name,Red,G,B").replace(",", ", "),
        TABLE.replace("\n", "\n,,,\n\n"),
        TABLE.replace("\n", ',"a note; with, commas"\n'),
        "Class\nMy classes, 2nd try\n\n" + TABLE,
        TABLE.replace("200", "200.0"),
    ],
)
def test_a_table_from_a_spreadsheet_gives_the_same_classes(with_masks, table):
    dataset = with_masks(MASKS, table)
    assert dataset.classes == Classes(("Void", "forêt", "=<b>/1"), COLORS)
    np.testing.assert_array_equal(dataset.train[0].read_mask(), IDS)


def test_a_row_that_no_mask_shows_gets_a_warning(with_masks, caplog):
    assert len(with_masks(MASKS, TABLE + "Total,209,99,9").classes) == 4
    assert "No mask shows Total" in caplog.text


def test_only_the_ignore_column_ignores(with_masks):
    dataset = with_masks({"a.png": IDS}, "name,value,ignore\nunsure,0,yes\nbackground,1\nVoid,2,FALSE")
    assert (dataset.classes.names, dataset.classes.values) == (("background", "Void"), (1, 2))
    np.testing.assert_array_equal(dataset.train[0].read_mask(), np.array([IGNORE, 0, 1])[IDS])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.encode("cp1252"), "not UTF-8"),
        (TABLE.encode("utf-16"), "not UTF-8"),
        ("", "no header"),
        (TABLE.partition("\n")[2], "no header"),
        ("name,value\n", "fewer than two"),
        ("name,grey level\na,0\nb,1", "grey level"),
        ("name,value\na,1.5\n,2", r"(?s)line 2: value is '1\.5'.*line 3: the name"),
        (TABLE.replace("200", "300"), "line 4: r is '300'"),
        ("name,value\na,1\nb,1", "line 3: 1 is listed twice"),
        ("name,value,ignore\na,1,maybe", "line 2: ignore is 'maybe'"),
    ],
)
def test_a_table_that_cannot_be_read_gets_the_cause(with_masks, table, message):
    with pytest.raises(UserError, match=message) as caught:
        with_masks(MASKS, table)
    assert "classes.csv" in str(caught.value)
