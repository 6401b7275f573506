"""What a report needs of the model and the data, stored in the run so that later reports need neither."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from carjax.inference.model import Model
from carjax.training.run_folder import RunFolder
from carjax.workflows.picture_scores import PictureScores, Shown
from carjax.workflows.report_pictures import gallery, preview
from data_pipelines.dataset import Record, even_sample
from data_pipelines.errors import UserError
from data_pipelines.formats import read_json, write_bytes, write_json
from data_pipelines.splits import Partition

PREVIEW_ROWS = 4


def write_exhibits(
    run: RunFolder,
    model: Model,
    records: Partition,
    scored: PictureScores,
    corrections: list[dict[str, Any]],
) -> None:
    """Writes `preview.png` and `report.json`. Only a run that scored nothing predicts pictures for them."""
    shown = scored.wanted or _predicted(model, records.labeled)
    preview(shown, model.classes).save(picture := io.BytesIO(), "png")
    write_bytes(run.preview, picture.getvalue())
    galleries = {"best": gallery(scored.best, model.classes), "worst": gallery(scored.worst, model.classes)}
    if not scored.overlaps:
        if (estimate := RunFolder(run.estimate).exhibits).exists():
            galleries = read_json(estimate)["galleries"]
        unlabeled = _predicted(model, records.unlabeled)
        galleries["unlabeled" if unlabeled else "trained"] = gallery(unlabeled or shown, model.classes)
    write_json(
        run.exhibits, {"colors": model.classes.colors, "galleries": galleries, "corrections": corrections}
    )


def _predicted(model: Model, records: Sequence[Record]) -> list[Shown]:
    shown = []
    for record in even_sample(records, PREVIEW_ROWS):
        with suppress(UserError):  # Training skips a damaged unlabelled picture too.
            shown.append(Shown(record, model.predict(record.read_image())))
    return shown
