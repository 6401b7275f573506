"""`carjax predict`, and `evaluate` on a new folder, with a small network that was never trained."""

import shutil
import tracemalloc
from dataclasses import replace

import av
import cv2
import jax
import numpy as np
import PIL.Image
import pytest

import carjax
from carjax import cli
from carjax.inference.description import Description
from carjax.inference.model import Model, network_blueprint
from carjax.inference.model_files import write_model
from carjax.inference.video_model import as_model
from carjax.networks.propagation import VideoArchitecture
from carjax.networks.segmenter import Architecture
from carjax.workflows import prediction_files, prediction_streams
from data_pipelines.dataset import Classes
from data_pipelines.sources import open_dataset, scenes
from data_pipelines.videos import Video, frames_of, writing_mp4
from tests.files import save, save_video

CLASSES = Classes(("ground", "=1+1", "a/b"), ((0, 0, 0), (200, 0, 0), (0, 0, 200)), (0, 100, 200))
VALUES = np.array(CLASSES.values, np.uint8)


def untrained(description):
    shapes, rng = network_blueprint(description).shapes, np.random.default_rng(3)

    def drawn(path, shape):
        if len(shape) <= 1:
            return np.full(shape, path.endswith(("var", "scale")), np.float32)
        return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)

    return as_model(
        description, shapes.filled_from({path: drawn(path, x.shape) for path, x in shapes.arrays.items()})
    )


@pytest.fixture(scope="module")
def pictures():
    return [np.ascontiguousarray(record.read_image()[::2, ::2]) for record in scenes.load().train[:12]]


@pytest.fixture(scope="module")
def model(pictures):
    architecture = Architecture("resnet_tiny", 3, aspp_branches=1)
    description = Description(architecture, CLASSES, "folder", "full", "float32", window=64, white_level=4095)
    found = untrained(description)
    assert len(np.unique(found.predict(pictures[0]))) > 1
    return found


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    write_model(model, path := tmp_path_factory.mktemp("model"))
    return path


def read(path):
    return np.asarray(PIL.Image.open(path))


def film(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing_mp4(path, 25) as add:
        for number, frame in enumerate(frames):
            add(number / 25, frame)
    return path


def test_flips_and_scales_average_the_networks_probabilities(model, pictures):
    network = jax.jit(
        lambda x: jax.nn.softmax(network_blueprint(model.description).bind(model.variables).predict(x))
    )
    image, passes = cv2.resize(pictures[0], (64, 64)), []
    for side in (32, 64):
        small = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
        straight, mirrored = np.asarray(network(np.stack([small, small[:, ::-1]])))
        passes += [cv2.resize(x, (64, 64)) for x in (straight, mirrored[:, ::-1])]
    for options, expected in [({}, passes[2]), ({"flip": True, "scales": (0.5, 1)}, np.mean(passes, 0))]:
        mask, confidence = model.predict_with_confidence(image, **options)
        assert np.mean(mask == expected.argmax(-1)) > 0.999
        np.testing.assert_allclose(confidence, 255 * expected.max(-1), atol=0.6)


def test_every_kind_of_picture_gives_the_same_mask(model, saved, pictures, tmp_path):
    grey, folder = pictures[0][..., 1], tmp_path / "in"
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    same = [
        *(
            save(folder / f"{mode}.png", PIL.Image.fromarray(grey).convert(mode))
            for mode in ("L", "P", "RGBA")
        ),
        save(folder / "cmyk.tif", PIL.Image.fromarray(grey).convert("CMYK")),
        save(folder / "día 1/a.b.WEBP", grey, lossless=True),
        save(folder / "twelve bits.png", grey.astype(np.uint16) * 16),
        save(folder / "turned.png", np.rot90(grey), exif=exif),
    ]
    (folder / "linked").symlink_to(save(tmp_path / "elsewhere/a.bmp", grey).parent)
    for clutter in (".DS_Store", "._a.jpg", "Thumbs.db", "a.txt", "a.xml", "__MACOSX/a.png"):
        (folder / clutter).parent.mkdir(exist_ok=True)
        (folder / clutter).write_text("clutter")
    masks = carjax.predict(saved, folder, tmp_path / "out")
    names = {path.relative_to(folder).with_suffix(".png") for path in (*same, folder / "linked/a.bmp")}
    assert set(masks) == {tmp_path / "out" / name for name in names}
    for mask in masks:
        np.testing.assert_array_equal(read(mask), VALUES[model.predict(np.dstack([grey] * 3))])


def test_mixed_and_huge_sizes_come_back_at_their_own(model, saved, pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction_streams, "_HUGE", 10_000)
    monkeypatch.setattr(prediction_files, "OVERLAY_SIDE", 100)
    images = [cv2.resize(pictures[0], size) for size in [(1, 1), (200, 131), (99, 150), (61, 37)]]
    inputs = [save(tmp_path / f"{number}.png", image) for number, image in enumerate(images)]
    for image, mask in zip(
        images, carjax.predict(saved, inputs, tmp_path / "out", confidence=True), strict=True
    ):
        expected = model.predict_with_confidence(image)
        assert expected.mask.shape == image.shape[:2]
        np.testing.assert_array_equal(read(mask), VALUES[expected.mask])
        np.testing.assert_array_equal(
            read(tmp_path / "out/overlays/confidence" / mask.name), expected.confidence
        )
    assert read(tmp_path / "out/overlays/1.jpg").shape == (66, 100, 3)
    assert len({model._padded_size(np.empty((1, width, 0))) for width in range(1, 65)}) == 2


def test_a_model_that_shrinks_gives_masks_at_the_inputs_size_also_when_steadied(model, pictures):
    shrinking = Model(replace(model.description, resize=0.5), model.variables)
    large = pictures[0].repeat(2, 0).repeat(2, 1)
    mask = shrinking.predict(large)
    assert np.mean(mask[::2, ::2] == model.predict(pictures[0])) > 0.9
    np.testing.assert_array_equal(list(shrinking.predict_video([large] * 2, steady=True)), [mask] * 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"times": [0, 1, 5, 6, 20]}),
        ("a.MOV", {"rotation": 90}),
        ("a.mkv", {"size": (33, 47)}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.mp4", {"count": 1}),
    ],
)
def test_a_video_gives_a_mask_for_each_frame_and_an_overlay_in_time(model, saved, tmp_path, name, options):
    video = Video(save_video(tmp_path / name, **{"count": 5} | options))
    [folder] = carjax.predict(saved, video.path, tmp_path / "out", confidence=True, steady=False)
    assert sorted(folder.iterdir()) == [tmp_path / f"out/a/{number:06d}.png" for number in range(len(video))]
    overlay = Video(tmp_path / "out/overlays/a.mp4")
    assert len(overlay) == len(video)
    for number, shown in enumerate(overlay):
        mask, confidence = model.predict_with_confidence(frame := video.read(number))
        np.testing.assert_array_equal(read(folder / f"{number:06d}.png"), VALUES[mask])
        np.testing.assert_array_equal(
            read(tmp_path / f"out/overlays/confidence/a/{number:06d}.png"), confidence
        )
        expected = (frame + np.array(CLASSES.colors)[mask]) / 2
        assert np.median(abs(shown[: mask.shape[0], : mask.shape[1]] - expected)) < 6
        assert overlay.seconds(number) == pytest.approx(options.get("times", range(5))[number] / 25)


def test_frames_are_steadied_in_numeric_order(model, saved, pictures, tmp_path):
    for number, picture in enumerate(pictures, 1):
        save(tmp_path / f"videos/walk/{number}.png", picture)
    shutil.copytree(tmp_path / "videos/walk", tmp_path / "walk")
    expected = np.array(list(model.predict_video(pictures)))
    assert np.any(expected != list(model.predict_video(pictures, steady=False)))
    np.testing.assert_array_equal(list(model.predict_video(tmp_path / "walk", steady=True)), expected)
    for given, flags, below in [("videos", [], "walk"), ("walk", ["--frames"], "")]:
        out = tmp_path / f"from {given}"
        cli.run(["predict", str(saved), str(tmp_path / given), "--out", str(out), *flags])
        np.testing.assert_array_equal(
            [read(out / below / f"{n}.png") for n in range(1, 13)], VALUES[expected]
        )
        assert len(Video(out / "overlays/walk.mp4")) == 12
    cli.run(["predict", str(saved), str(tmp_path / "videos"), "--out", str(out), "--no-steady"])
    np.testing.assert_array_equal(read(out / "walk/12.png"), VALUES[model.predict(pictures[-1])])


def test_a_video_model_keeps_its_key_frames_and_refuses_to_flip(model, pictures, tmp_path):
    architecture = VideoArchitecture("dff", model.description.architecture, None, "dis", key_interval=2)
    carrier, video = untrained(replace(model.description, architecture=architecture)), tmp_path / "a.mp4"
    write_model(carrier, tmp_path / "model")
    with pytest.raises(carjax.UserError, match="cannot flip"):
        carjax.predict(tmp_path / "model", film(video, pictures[::4]), tmp_path / "out", flip=True)
    assert not (tmp_path / "out").exists()
    [folder] = carjax.predict(tmp_path / "model", video, tmp_path / "out")
    pairs = zip(sorted(folder.iterdir()), map(carrier.predict, frames_of(video)), strict=True)
    assert [np.array_equal(read(path), VALUES[alone]) for path, alone in pairs] == [True, False, True]


def test_the_whole_output_can_be_copied_into_masks(model, saved, pictures, tmp_path):
    data = tmp_path / "data"
    film(data / "videos/day/clip.mp4", pictures[:4])
    save(data / "images/a.jpg", pictures[5])
    carjax.predict(saved, [data / "videos", data / "images"], tmp_path / "out", confidence=True, steady=False)
    shutil.copytree(tmp_path / "out", data / "masks")
    dataset = open_dataset(str(data))
    assert len(dataset.train) == 5
    for image, mask in (record.read() for record in dataset.train):
        np.testing.assert_array_equal(np.array(dataset.classes.values)[mask], VALUES[model.predict(image)])
    assert len(carjax.predict(saved, data, tmp_path / "again")) == 2  # Masks are no inputs.


@pytest.mark.parametrize("rule", ["spread", "unsure"])
def test_suggested_frames_are_saved_and_are_not_labelled_yet(saved, pictures, tmp_path, rule):
    run, video = tmp_path / "run", film(tmp_path / "clip.mp4", pictures[:4])
    shutil.copytree(saved, run / "model")
    (run / "labeled.txt").write_text("clip/000000\nclip/000002\n")
    carjax.predict(run, video, tmp_path / "out", suggest=3, suggest_by=rule)
    lines = sorted(line.split("\t") for line in (tmp_path / "out/label_next.txt").read_text().splitlines())
    assert [mask for _, mask in lines] == [str(tmp_path / f"out/clip/00000{number}.png") for number in (1, 3)]
    np.testing.assert_array_equal([read(picture) for picture, _ in lines], list(frames_of(video))[1::2])


def test_bad_files_are_named_and_the_rest_is_done(saved, pictures, tmp_path, caplog):
    folder = tmp_path / "videos"
    film(folder / "good.mp4", pictures[:2])
    (folder / "empty.mp4").touch()
    whole = save(folder / "frames/2.png", pictures[0]).read_bytes()
    (folder / "frames/1.png").write_bytes(whole[: len(whole) // 2])
    (folder / "lost").mkdir()
    (folder / "lost/1.png").touch()
    with av.open(str(broken := save_video(folder / "broken.mp4"))) as file:
        start = [packet.pos for packet in file.demux() if packet.size][24]
    content = bytearray(broken.read_bytes())
    content[start : start + 12] = b"\xff" * 12
    broken.write_bytes(content)
    with pytest.raises(carjax.UserError, match="4 of the 6 files could not be read"):
        carjax.predict(saved, folder, tmp_path / "out")
    assert all(name in caplog.text for name in ("empty.mp4", "frames/1.png", "lost/1.png", "broken.mp4"))
    counts = {path.stem: len(Video(path)) for path in (tmp_path / "out/overlays").glob("*.mp4")}
    assert counts == {
        name: len(list((tmp_path / "out" / name).iterdir())) for name in ("good", "frames", "broken")
    }
    assert not list((tmp_path / "out").rglob("*partial*"))


@pytest.mark.parametrize("edited", ["clip/000001.png", "overlays/clip.mp4", "label_next.txt"])
def test_only_unedited_outputs_of_a_video_are_replaced(saved, pictures, tmp_path, edited):
    film(tmp_path / "clip.mp4", pictures[:2])
    for _ in range(2):  # The second time, its own overlay lies among the inputs.
        assert carjax.predict(saved, tmp_path, tmp_path / "out") == [tmp_path / "out/clip"]
    (tmp_path / "out" / edited).write_text("mine")
    with pytest.raises(carjax.UserError, match=f"would write over .*{edited}"):
        carjax.predict(saved, tmp_path / "clip.mp4", tmp_path / "out")
    assert (tmp_path / "out" / edited).read_text() == "mine"


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    folder = prediction_files.OutFolder(tmp_path)
    with (
        pytest.raises(carjax.UserError, match="would write over"),
        folder.writing(tmp_path / "a.png") as path,
    ):
        path.write_text("predicted")
        (tmp_path / "a.png").write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a.mp4", "a.mov"], {}, "would share the overlay"),
        (["a.mp4", "a/000000.jpg"], {}, "would share the mask"),
        (["a.txt"], {}, "holds no pictures or videos"),
        (["a.png"], {"scales": [3]}, "scales"),
        (["a.png"], {"suggest": -1}, "Cannot suggest"),
        (["a.png"], {"suggest_by": "luck"}, "luck"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(saved, tmp_path, names, options, message):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(carjax.UserError, match=message):
        carjax.predict(saved, tmp_path, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_longer_video_keeps_no_more_frames(saved, pictures, tmp_path):
    peaks = []
    for length in (10, 10, 100):  # The first pays for what is made only once.
        video = film(tmp_path / f"{length}.mp4", (pictures * 10)[:length])
        tracemalloc.start()
        carjax.predict(saved, video, tmp_path / f"out{len(peaks)}", steady=True, confidence=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 90 * pictures[0].nbytes


@pytest.mark.parametrize("encoding", ["values", "colours", "table"])
def test_evaluate_reads_another_folder_as_the_model_was_trained(model, saved, pictures, tmp_path, encoding):
    dim = pictures[0][..., 1] // 4  # By itself it would pass for a picture of 10 bits.
    truth = np.full(dim.shape, 2, np.uint8)  # And these classes for 0 and 1.
    truth[:20] = 1
    masks = {
        "values": VALUES[truth],
        "colours": np.array(CLASSES.colors, np.uint8)[truth],
        "table": 9 - truth,
    }
    save(tmp_path / "images/a.png", dim.astype(np.uint16) * 16)
    save(tmp_path / "masks/a.png", masks[encoding])
    if encoding == "table":
        (tmp_path / "classes.csv").write_text("name,value\na/b,7\n=1+1,8\n")
    expected = np.zeros((3, 3), int)
    np.add.at(expected, (truth, model.predict(np.dstack([dim] * 3))), 1)
    assert carjax.evaluate(saved, tmp_path)["confusion"] == expected.tolist()


@pytest.mark.parametrize(
    ("table", "message"), [("", "no class: 50"), ("name,value\nground,0\ncat,50", "lists cat")]
)
def test_evaluate_refuses_a_class_that_the_model_lacks(saved, pictures, tmp_path, table, message):
    save(tmp_path / "images/a.png", pictures[0])
    save(tmp_path / "masks/a.png", np.full((48, 64), 50, np.uint8))
    if table:
        (tmp_path / "classes.csv").write_text(table)
    with pytest.raises(carjax.UserError, match=message):
        carjax.evaluate(saved, tmp_path)
