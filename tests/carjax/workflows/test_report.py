"""The report's page, from made-up runs that need no training, and as headless Chromium shows it."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import carjax
from carjax import cli
from carjax.config import Settings, TrainSettings
from carjax.inference.scores import Scores, confusion_matrix
from carjax.ops.grid import Grid
from carjax.training.run_folder import RunFolder
from carjax.workflows.picture_scores import PictureScores
from carjax.workflows.report_exhibits import write_exhibits
from carjax.workflows.report_relations import correction_figure, relation_map
from carjax.workflows.scoring import Scored
from data_pipelines.dataset import IGNORE, Classes, Record
from data_pipelines.formats import write_json
from data_pipelines.splits import Partition

CLASSES = Classes(("<b>", "=1+1 $a/b", '"></td></script>é'), ((0, 0, 0), (200, 0, 0), (0, 200, 0)))
IMAGE = np.full((32, 48, 3), 128, np.uint8)
TRUTH = np.tile(np.repeat(np.uint8([0, 1]), 24), (32, 1))
RECORDS = [Record(f"<i>{number}", lambda: IMAGE, lambda: TRUTH) for number in range(8)]


def figure():
    """A padded crop whose halves are unrelated, with a patch in its right half corrected."""
    after = np.pad(TRUTH, ((0, 8), (0, 0)), constant_values=IGNORE)
    before = after.copy()
    before[8:13, 34:39] = 0
    units = np.eye(2)[np.tile(np.repeat([0, 1], 3), (5, 1))]
    crop = {"image": np.pad(IMAGE, ((0, 8), (0, 0), (0, 0))), "before": before, "after": after}
    return correction_figure(crop | {"carnet": units}, {"carnet": Grid(8, origin=3.5)}, CLASSES)


def test_a_mirrored_crop_with_padding_on_its_left_is_shown():
    labels = np.pad(TRUTH, ((0, 0), (8, 0)), constant_values=IGNORE)
    crop = {"image": np.pad(IMAGE, ((0, 0), (8, 0), (0, 0))), "before": labels, "after": labels}
    assert correction_figure(crop, {}, CLASSES)["size"] == [56, 32]


def make_run(path, miou=50.0, **changes):
    """Picture number n has n wrong rows."""
    run, settings, pictures = RunFolder(path), replace(Settings(), **changes), PictureScores(RECORDS[:2])
    path.mkdir(parents=True)
    run.record(settings, {"labeled": RECORDS})
    pairs = [(TRUTH, np.vstack([1 - TRUTH[:wrong], TRUTH[wrong:]])) for wrong in range(len(RECORDS))]
    for record, (truth, prediction) in zip(RECORDS, pairs, strict=True):
        pictures.add(Scored(record, prediction, confusion_matrix(truth, prediction, 3)))
    about = {"method": settings.method, "steps": settings.train.steps, "seconds": 1.0, "devices": 1}
    about |= {"device_kind": "cpu", "dataset": "folder", "split": "val", "images": 8, "resolution": "full"}
    write_json(run.results, about | Scores.of(CLASSES, pairs).to_json() | {"miou": miou})
    rows = ({"step": step, "stage": "warm-up", "loss": 1 / step, "supervised_loss": 0.5} for step in (1, 2))
    run.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_exhibits(run, SimpleNamespace(classes=CLASSES), Partition((), (), ()), pictures, [figure()])
    return path


def rows_of(page, table):
    body = re.search(rf'<table id="{table}">.*?</thead>(.*?)</table>', page.read_text(), re.DOTALL)[1]
    return [" ".join(re.sub("<.*?>", " ", row).split()) for row in body.split("<tr>")[1:]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("runs") / "<u>run")


PROBE = """<script>
addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)], [canvas] = all("canvas");
  const warmth = (x) => canvas.getContext("2d").getImageData(x, 16, 1, 1).data[0];
  const hotSide = () => ["left", "none", "right"][1 + Math.trunc((warmth(45) - warmth(2)) / 200)];
  const sides = [hotSide()], box = canvas.getBoundingClientRect(), [slider] = all("input");
  const place = { clientX: box.x + 0.4 * box.width, clientY: box.y + 9 };
  canvas.dispatchEvent(new MouseEvent("click", { bubbles: true, ...place }));
  sides.push(hotSide());
  for (let i = 0; i < 5; i++) {
    all(".correction")[0].dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
  }
  sides.push(hotSide());
  slider.value = 0.2;
  slider.dispatchEvent(new Event("input"));
  document.body.dataset.seen = JSON.stringify({
    sides, errors,
    opacity: getComputedStyle(all("img[alt=Prediction]")[0]).opacity,
    heading: all("h1")[0].textContent.trim(),
    classes: all(".classes tbody th").map((x) => x.textContent.trim()),
    matrix: all(".matrix tbody tr").map((row) => [...row.cells].map((x) => x.textContent)),
    pictures: all("figcaption").map((x) => x.textContent.split(":")[0]),
    broken: all("img").filter((x) => !x.naturalWidth).length,
    addresses: all("[src], [href]").filter((x) => !x.src?.startsWith("data:")).length,
  });
});
</script>"""
LISTENER = """<script>const errors = [];
for (const kind of ["error", "securitypolicyviolation"]) {
  addEventListener(kind, (event) => errors.push(event.message ?? kind), true);
}
</script>"""


@pytest.fixture(scope="module")
def seen(run, tmp_path_factory):
    """What a script finds that is added to the page, and uses it as a reader would."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Neither chromium nor google-chrome is on PATH")
    folder = tmp_path_factory.mktemp("browser")
    page = carjax.report(run, folder / "page.html")
    page.write_text(page.read_text().replace("<style>", LISTENER + "<style>") + PROBE)
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    command = [browser, "--headless", "--no-first-run", f"--user-data-dir={folder / 'profile'}"]
    command += [f"--disable-{name}" for name in quiet]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run(
        [*command, "--dump-dom", page.as_uri()], capture_output=True, check=True, timeout=300
    )
    return json.loads(html.unescape(re.search('data-seen="(.*?)"', dom.stdout.decode())[1]))


def test_the_page_loads_whole_from_one_file(seen):
    assert (seen["errors"], seen["broken"], seen["addresses"]) == ([], 0, 0)


def test_names_stay_text(seen):
    assert (seen["heading"], seen["classes"]) == ("<u>run: 50.00 mIoU", list(CLASSES.names))


def test_the_matrix_has_a_row_for_each_true_class(seen):
    shares = [["89", "11", ""], ["11", "89", ""], ["", "", ""]]
    assert seen["matrix"] == [[name, *row] for name, row in zip(CLASSES.names, shares, strict=True)]


def test_the_worst_pictures_come_first_and_then_the_best(seen):
    assert seen["pictures"] == [f"<i>{number}" for number in (7, 6, 5, 0, 1, 2)]


def test_the_relation_map_starts_on_a_corrected_pixel_and_follows_clicks_and_keys(seen):
    assert seen["sides"] == ["right", "left", "right"]
    assert (figure()["pixel"], figure()["size"]) == ([36, 10], [48, 32])


def test_the_slider_fades_the_overlays(seen):
    assert seen["opacity"] == "0.2"


def test_the_stored_vectors_keep_the_cosines_of_wide_features():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(50, 6, 40)) @ rng.normal(size=(40, 300))
    units = features / np.linalg.norm(features, axis=-1, keepdims=True)
    stored = relation_map(units, Grid(8))
    assert (stored["rows"], stored["columns"], stored["stride"]) == (25, 3, 16)
    vectors = np.frombuffer(base64.b64decode(stored["vectors"]), np.int8).reshape(75, -1) / 127
    exact = units[::2, ::2].reshape(75, -1)
    np.testing.assert_allclose(vectors @ vectors.T, exact @ exact.T, atol=0.03)


def test_repeats_are_averaged_by_method_and_other_runs_are_not(tmp_path):
    runs = [make_run(tmp_path / f"seed{seed}" / "run", 50.0 + 2 * seed, seed=seed) for seed in range(3)]
    runs.append(make_run(tmp_path / "labels", 40.0, method="supervised"))
    cli.run(["report", *map(str, runs), str(runs[0]), "--out", str(page := tmp_path / "new/all.html")])
    card, supervised = rows_of(page, "methods")
    assert card.startswith("card 3 52.00 ± 2.00 50.00 to 54.00 ")
    assert supervised.startswith("supervised 1 40.00 1 ")
    assert "seed2/run: 54.00 mIoU" in page.read_text() and "fairly" not in page.read_text()

    carjax.report([*runs, make_run(tmp_path / "longer", 90.0, train=TrainSettings(steps=7))], page)
    assert [row[:16] for row in rows_of(page, "methods")[::2]] == ["card (1) 3 52.00", "card (2) 1 90.00"]
    assert "train.steps 0 0 7" in rows_of(page, "differences")
    assert "They also differ in: steps." in page.read_text()


def test_a_run_that_stored_no_pictures_shows_its_preview(run, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    (old / "report.json").unlink()
    page = carjax.report([old], tmp_path / "page.html").read_text()
    assert base64.b64encode((old / "preview.png").read_bytes()).decode() in page
    assert "This run cannot tell." in page


@pytest.mark.parametrize("content", [b"", b"<!doctype html><title>Mine</title>", b"\x89PNG\xff"])
def test_only_a_report_is_written_over(run, tmp_path, content):
    (mine := tmp_path / "mine.html").write_bytes(content)
    for out in (mine, tmp_path):
        with pytest.raises(carjax.UserError, match="not a carjax report"):
            carjax.report(run, out)
    assert mine.read_bytes() == content


def test_what_is_no_finished_run_is_named(run, tmp_path):
    (shutil.copytree(run, tmp_path / "running") / "results.json").unlink()
    mistakes = {"running": "running has not finished", "typo": "typo does not exist", ".": "not a carjax run"}
    for name, message in mistakes.items():
        with pytest.raises(carjax.UserError, match=message):
            carjax.report([run, tmp_path / name], tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()
