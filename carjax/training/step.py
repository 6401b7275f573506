"""The pure functions of training: the first state, the start of a stage, and the step."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array

from carjax import hardware
from carjax.methods.base import Batch, Context, Crops, Method, Stage
from carjax.networks.propagation import VideoArchitecture
from carjax.networks.rematerialization import rematerialize
from carjax.networks.segmenter import Architecture
from carjax.networks.variables import Arrays, Blueprint, Variables, variables_of
from carjax.training.accumulation import Metrics, accumulate, check_parts
from carjax.training.optimizer import make_optimizer
from carjax.training.sharding import divided_weight, placed
from carjax.training.state import TrainState
from data_pipelines.crops import Example

Step = Callable[[TrainState, Mapping[str, Crops | Example]], tuple[TrainState, dict[str, Array]]]
_Running = tuple[Arrays, dict[str, Any]]
"""What a loss changes as it runs: batch statistics, and the method's memory."""


class Trainer:
    """Compiles a method for all devices: each holds a share of the batch, and the state or a share of it."""

    def __init__(
        self,
        method: Method,
        architecture: Architecture | VideoArchitecture,
        mesh: Mesh | AbstractMesh | None = None,
    ):
        """A `mesh`, with one axis named `batch`, stands in for all devices."""
        self.method, self.settings, train = method, method.settings, method.settings.train
        self.replicated, self.divided = hardware.shardings() if mesh is None else hardware.shardings_on(mesh)
        for name, size in self.settings.batch_sizes.items():
            check_parts(train.micro_batches, name, size, self.divided.mesh.size)
        dtype = hardware.compute_dtype(train.precision)
        build: Callable[..., Any] = partial(architecture.build, dtype=dtype)
        self.segmenter = Blueprint(lambda rngs: build(rngs=rngs))
        self.networks = Blueprint(lambda rngs: nnx.Dict(method.networks(partial(build, rngs=rngs), rngs)))
        self._layout = cache(lambda stage=None: self.shardings(self.shapes(stage)))

    def shapes(self, stage: Stage | None = None) -> TrainState:
        """Of the state within a stage, or before the first."""
        step: Any = jax.ShapeDtypeStruct((), jnp.int32)
        seed = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0)))
        memory = jax.eval_shape(
            lambda x: self.method.initial_memory(self.networks.bind(x)), self.networks.shapes
        )
        shapes = TrainState(step, seed, self.networks.shapes, memory)
        if stage is None:
            return shapes
        trained = self._trained(stage, shapes.networks.params)
        return shapes._replace(
            teacher=None if stage.teacher_decay is None else self.segmenter.shapes,
            optimizer=jax.eval_shape(self._optimizer(stage).init, trained),
        )

    def shardings(self, shapes: TrainState) -> TrainState:
        """The sharding of each array in a state of these shapes."""
        whole = jax.tree.map(lambda _: self.replicated, shapes)
        weights = ("networks", "teacher", "optimizer")
        return whole._replace(**{name: self._weight_shardings(getattr(shapes, name)) for name in weights})

    def initial_state(self, pretrained: Mapping[str, np.ndarray]) -> TrainState:
        """The state before the first stage. `pretrained` goes into every segmenter."""
        kind = type(self.segmenter.abstract)
        names = [name for name, network in self.networks.abstract.items() if isinstance(network, kind)]
        given = {f"{name}/{path}": array for name in names for path, array in pretrained.items()}

        def not_given(variables: Variables) -> Variables:
            return Variables(*({p: x for p, x in arrays.items() if p not in given} for arrays in variables))

        def initialize(seed: Array) -> TrainState:
            weights_key, steps_key = jax.random.split(jax.random.key(seed))
            networks = self.networks.build(nnx.Rngs(weights_key))
            # XLA drops the random draws that are not returned, which saves most of the compilation.
            drawn = not_given(variables_of(networks))
            memory = self.method.initial_memory(networks)
            return TrainState(jnp.zeros((), jnp.int32), jax.random.key_data(steps_key), drawn, memory)

        layout = self._layout()
        outputs = layout._replace(networks=not_given(layout.networks))
        state = jax.jit(initialize, out_shardings=outputs)(self.settings.seed)
        loaded = {p: placed(given[p], where) for p, where in layout.networks.arrays.items() if p in given}
        return state._replace(networks=self.networks.shapes.filled_from(state.networks.arrays | loaded))

    def enter(self, stage: Stage, state: TrainState) -> TrainState:
        """Restarts the count and the optimizer, and copies the student if the stage needs a teacher."""

        def fresh_parts(networks: Variables, seed: Array) -> dict[str, object]:
            teacher = (
                None if stage.teacher_decay is None else jax.tree.map(jnp.copy, networks.under("segmenter"))
            )
            return {
                "step": jnp.zeros((), jnp.int32),
                "seed": jax.random.key_data(jax.random.split(jax.random.wrap_key_data(seed))[1]),
                "teacher": teacher,
                "optimizer": self._optimizer(stage).init(self._trained(stage, networks.params)),
            }

        layout = self._layout(stage)._asdict()
        outputs = {name: layout[name] for name in ("step", "seed", "teacher", "optimizer")}
        return state._replace(**jax.jit(fresh_parts, out_shardings=outputs)(state.networks, state.seed))

    def step(self, stage: Stage) -> Step:
        """The stage's jitted step. It consumes the state that it is given."""
        optimizer, layout = self._optimizer(stage), self._layout(stage)

        def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
            params = self._trained(stage, state.networks.params)
            grads, metrics, (stats, memory) = self._gradients(stage, params, state, batch)
            updates, optimizer_state = optimizer.update(grads, state.optimizer, params)
            changed, teacher = Variables(optax.apply_updates(params, updates), stats), state.teacher
            networks = state.networks.filled_from(state.networks.arrays | changed.arrays)
            if teacher and (decay := stage.teacher_decay) is not None:
                share = 1 - (decay(stage.first_step + state.step) if callable(decay) else decay)
                new = changed.under("segmenter")
                averaged = optax.incremental_update(new, new.filled_from(teacher.arrays), share)
                teacher = teacher.filled_from(teacher.arrays | averaged.arrays)
            return TrainState(state.step + 1, state.seed, networks, memory, teacher, optimizer_state), metrics

        return jax.jit(
            train_step,
            in_shardings=(layout, self.divided),
            out_shardings=(layout, self.replicated),
            donate_argnums=0,
            compiler_options=hardware.compiler_options(),
        )

    def labeler(self, stage: Stage) -> Callable[[TrainState, Crops | Example], dict[str, Array]] | None:
        """The stage's jitted `pseudo_labels`, which leaves the state as it is."""
        if (pseudo_labels := stage.pseudo_labels) is None:
            return None
        return jax.jit(
            lambda state, crops: pseudo_labels(self._context(stage, state), crops),
            in_shardings=(self._layout(stage), self.divided),
            out_shardings=self.replicated,
        )

    def _gradients(
        self, stage: Stage, params: Arrays, state: TrainState, batch: Batch
    ) -> tuple[Arrays, Metrics, _Running]:
        def loss(trained: Arrays, running: _Running, crops: Batch, part: Array | None) -> tuple[Array, tuple]:
            networks = Variables(state.networks.params | trained, running[0])
            context = self._context(stage, state._replace(networks=networks, memory=running[1]), part)
            value, metrics = stage.loss(context, crops)
            return value, ({"loss": value} | metrics, (variables_of(context.networks).stats, context.memory))

        def of_part(running: _Running, crops: Batch, part: Array | None) -> tuple[Arrays, Metrics, _Running]:
            grads, (metrics, after) = jax.grad(loss, has_aux=True)(params, running, crops, part)
            return grads, metrics, after

        running, parts = (state.networks.stats, state.memory), self.settings.train.micro_batches
        if parts == 1:
            return of_part(running, batch, None)
        return accumulate(of_part, running, batch, parts=parts, like=params)

    def _weight_shardings(self, shapes: Any) -> Any:
        fsdp, whole = self.settings.train.fsdp, self.replicated
        return jax.tree.map(lambda x: divided_weight(x.shape, whole) if fsdp else whole, shapes)

    def _trained(self, stage: Stage, params: Arrays) -> Arrays:
        frozen = self.settings.model.frozen and not stage.fine_tunes
        return {
            path: x
            for path, x in params.items()
            if re.match(stage.trained, path) and not (frozen and "/backbone/" in path)
        }

    def _optimizer(self, stage: Stage) -> optax.GradientTransformation:
        return make_optimizer(stage.optimizer or self.settings.optimizer, stage.steps)

    def _context(self, stage: Stage, state: TrainState, part: Array | None = None) -> Context:
        weights = state.networks, state.teacher
        if self.settings.train.fsdp:
            # Left to itself, XLA might keep the weights divided and gather the activations instead.
            weights = jax.lax.with_sharding_constraint(weights, self.replicated)
        networks, teacher = self.networks.bind(weights[0]), weights[1] and self.segmenter.bind(weights[1])
        if self.settings.train.rematerialize:
            rematerialize(networks)
        key = jax.random.fold_in(jax.random.wrap_key_data(state.seed), state.step)
        rngs = nnx.Rngs(key if part is None else jax.random.fold_in(key, part))
        return Context(
            networks, teacher, dict(state.memory), stage.first_step + state.step, rngs, stage.fine_tunes
        )
