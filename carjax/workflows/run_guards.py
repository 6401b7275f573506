"""What must hold before a run may use its folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from carjax import hardware, hosts
from carjax.inference.model_files import is_model
from carjax.schema import walk
from carjax.training.checkpoints import Checkpoints
from carjax.training.run_folder import RunFolder, fingerprints
from carjax.workflows.experiment import Experiment
from carjax.workflows.labels_only import labels_only_steps
from data_pipelines.errors import UserError, some_of

_MAY_DIFFER_BY_HOST = ("data.root", "data.labeled", "model.weights")


@contextmanager
def claimed(experiment: Experiment, run: RunFolder) -> Iterator[Checkpoints]:
    """Holds the folder, which is new or this experiment's, and gives its checkpoints."""
    settings, early = experiment.settings, labels_only_steps(experiment.method)

    def check_content(checkpoints: Checkpoints) -> None:
        if checkpoints.steps:
            run.check_same_experiment(settings, experiment.feed.streams)
        elif is_model(run.model):
            raise UserError(f"{run.path} holds a finished model but no checkpoint. Choose another --workdir.")

    if hosts.count() > 1:
        _check_hosts_agree(experiment)
    with ExitStack() as held:
        hosts.on_first(lambda: held.enter_context(run.claim()))
        if not all(hosts.gathered(run.is_run)):
            raise UserError(f"Not every host sees {run.path}. Give a --workdir on a shared disk or in gs://.")
        with Checkpoints(run.checkpoints, settings.checkpoint.keep, also=early) as checkpoints:
            hosts.on_first(lambda: check_content(checkpoints))
            yield checkpoints


def _check_hosts_agree(experiment: Experiment) -> None:
    """Hosts that differed would hang, or train on a mixture without a sign."""
    settings = experiment.settings
    own = {name: value for name, value, _ in walk(settings) if name not in _MAY_DIFFER_BY_HOST}
    own["train.precision"] = hardware.compute_dtype(settings.train.precision).name
    streams = {**experiment.feed.streams, "scored": experiment.scored}
    own |= {f"the {name} images": value for name, value in fingerprints(streams).items()}
    first, *others = hosts.gathered(lambda: own)
    for host, other in enumerate(others, 1):
        if names := [name for name in first | other if first.get(name) != other.get(name)]:
            raise UserError(
                f"Hosts 0 and {host} differ in {some_of(names)}. Give every host the same command and data."
            )
