import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.dataset import Classes, Dataset, Record
from data_pipelines.errors import UserError
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition


def dataset_of(names):
    train = tuple(Record(name, list, list) for name in names)
    return Dataset("toy", Classes((), ()), train, {}, "val")


DATASET = dataset_of(f"r{number:03d}" for number in range(468))


def labeled_names(labeled, fold=0, dataset=DATASET):
    return [record.name for record in partition(dataset, str(labeled), fold).labeled]


@pytest.mark.parametrize(
    ("labeled", "count"),
    {"all": 468, "1": 1, "1.0": 468, "15": 15, "1/30": 15, "1/8": 58, "0.05": 23, "1/1000": 1}.items(),
)
def test_sizes(labeled, count):
    assert len(labeled_names(labeled)) == count


@pytest.mark.parametrize("labeled", ["0", "469", "-3", "1.5", "3/2", "1/0", "5%", "", "absent.txt"])
def test_a_bad_setting_is_named(labeled):
    with pytest.raises(UserError, match=r"data\.labeled"):
        labeled_names(labeled)


@given(st.integers(1, 468), st.integers(0, 99))
def test_folds_are_nested_and_hide_the_other_masks(count, fold):
    split = partition(DATASET, str(count), fold)
    assert set(labeled_names((count + 1) // 2, fold)) <= {record.name for record in split.labeled}
    assert sorted(split.labeled + split.hidden, key=lambda record: record.name) == list(DATASET.train)
    assert [record.name for record in split.unlabeled] == [record.name for record in split.hidden]
    assert all(record.read_mask is None for record in split.unlabeled)


def test_folds_never_change():
    assert labeled_names(3, fold=0) == ["r241", "r290", "r443"]
    assert labeled_names(3, fold=1) == ["r056", "r233", "r305"]


@pytest.mark.parametrize(
    "text",
    [
        "r007\nr002\n",
        "\ufeffr007 \r\n\r\n r002\r\nr002",
        "city/r007\ncity\\r002",
        "JPEGImages/r007.jpg SegmentationClass/r007.png\n/JPEGImages/r002.jpg\t/Aug/r002.png",
    ],
)
def test_list_formats_give_the_same_records_in_dataset_order(tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert labeled_names(tmp_path / "list.txt") == ["r002", "r007"]


def test_any_record_name_reads_back(tmp_path):
    names = ["day 1/café.v2", "night/day"]
    (tmp_path / "labeled.txt").write_text("\n".join(names), encoding="utf-8")
    assert labeled_names(tmp_path / "labeled.txt", dataset=dataset_of([*names, "day"])) == names


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"r002\nr999\n", "1 of the 2 .*r999"), (b"\n", "empty"), ("r002".encode("utf-16"), "UTF-8")],
)
def test_a_bad_list_is_refused(tmp_path, content, message):
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        labeled_names(tmp_path / "list.txt")


def test_published_camvid_lists(real_data):
    camvid, lists = open_dataset(str(real_data), "camvid"), real_data / "splits/camvid"
    for ratio in (30, 16, 8, 4, 2):
        listed = labeled_names(lists / f"ifr_1-{ratio}.txt", dataset=camvid)
        assert len(listed) == len(labeled_names(f"1/{ratio}", dataset=camvid))
    as_published = labeled_names(lists / "ifr_1-30_as_published.txt", dataset=camvid)
    assert as_published == sorted((lists / "ifr_1-30.txt").read_text().split())
