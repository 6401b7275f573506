"""Writing a JAX function as an ONNX graph, one primitive at a time.

jax2onnx cannot be installed beside the Orbax that carjax needs. After `plain`, few primitives are left.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from carjax.inference.plain import plain

OPSET = 18

Shape = Sequence[Any]
"""Whole numbers, and at most one multiple of the symbolic batch size."""


class _Tensor(NamedTuple):
    name: str
    shape: Shape


def to_onnx(function: Callable[[Any], dict[str, Any]], name: str, like: Any) -> onnx.ModelProto:
    """`function` takes one array, `name`, whose first axis is symbolic, and returns its results by name."""
    closed, results = jax.make_jaxpr(plain(function), return_shape=True)(like)
    jaxpr, graph = closed.jaxpr, _Graph(_Tensor(name, like.shape))
    names = dict(zip(jaxpr.constvars, map(graph.constant, closed.consts), strict=True))
    names[jaxpr.invars[0]] = name

    def read(variable: Any) -> _Tensor:
        shape, dtype = variable.aval.shape, variable.aval.dtype
        is_literal = isinstance(variable, core.Literal)
        return _Tensor(
            graph.constant(np.asarray(variable.val, dtype)) if is_literal else names[variable], shape
        )

    for equation in jaxpr.eqns:
        outputs = graph.translate(equation, list(map(read, equation.invars)))
        names |= zip(equation.outvars, [outputs] if isinstance(outputs, str) else outputs, strict=True)
    for result, variable in zip(results, jaxpr.outvars, strict=True):
        graph.nodes.append(helper.make_node("Identity", [names[variable]], [result]))
    used = set(results)
    for node in reversed(graph.nodes):
        used.update(node.input if node.output[0] in used else ())
    return helper.make_model_gen_version(
        helper.make_graph(
            [node for node in graph.nodes if node.output[0] in used],
            "segmenter",
            [_declaration(name, like)],
            [_declaration(*result) for result in results.items()],
            [numpy_helper.from_array(x, name) for name, x in graph.constants.items() if name in used],
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="carjax",
    )


_SAME = {
    "add": "Add",
    "div": "Div",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "max": "Max",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "round": "Round",
    "sub": "Sub",
}
_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_sum": "ReduceSum"}


class _Graph:
    def __init__(self, batch: _Tensor):
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._batch, self._batch_size = batch.shape[0], self.node("Shape", batch.name, end=1)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        """Named by its content, so that windows share their weights."""
        x = np.asarray(value)
        name = f"{x.dtype}_{hashlib.sha256(repr(x.shape).encode() + x.tobytes()).hexdigest()[:16]}"
        self.constants[name] = x
        return name

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(np.array(values, np.int64))

    def translate(self, equation: Any, inputs: list[_Tensor]) -> str | list[str]:
        """Adds the nodes for one primitive, and returns the names of its results."""
        primitive, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
        x, names = inputs[0], [tensor.name for tensor in inputs]
        match primitive:
            case _ if primitive in _SAME:
                return self.node(_SAME[primitive], *names)
            case _ if primitive in _REDUCTIONS:
                return self.node(_REDUCTIONS[primitive], x.name, self.integers(params["axes"]), keepdims=0)
            case "rsqrt":
                return self.node("Reciprocal", self.node("Sqrt", x.name))
            case "select_n":
                return self.node("Where", x.name, names[2], names[1])
            case "convert_element_type":
                return self._cast(x.name, result.dtype)
            case "argmax":
                return self._cast(
                    self.node("ArgMax", x.name, axis=params["axes"][0], keepdims=0), result.dtype
                )
            case "concatenate":  # onnxruntime cannot make the empty parts that padding by 0 leaves.
                parts = (part.name for part in inputs if 0 not in part.shape)
                return self.node("Concat", *parts, axis=params["dimension"])
            case "transpose":
                return self._transpose(x, params["permutation"]).name
            case "reshape":
                return self._reshape(self._transpose(x, params["dimensions"] or ()), result.shape).name
            case "squeeze":
                return self._reshape(x, result.shape).name
            case "broadcast_in_dim":
                return self._broadcast(x, params["broadcast_dimensions"], result.shape)
            case "slice":
                steps = params["strides"] or [1] * len(x.shape)
                spans = zip(params["start_indices"], params["limit_indices"], steps, strict=True)
                return self._slice(x, {i: span for i, span in enumerate(spans) if span != (0, x.shape[i], 1)})
            case "rev":
                return self._slice(x, {axis: (-1, -x.shape[axis] - 1, -1) for axis in params["dimensions"]})
            case "unstack":
                places = (self.constant(np.int64(place)) for place in range(x.shape[params["axis"]]))
                return [self.node("Gather", x.name, place, axis=params["axis"]) for place in places]
            case "gather" if len(params["dimension_numbers"].collapsed_slice_dims) == 1:  # From `jnp.take`.
                [axis] = params["dimension_numbers"].start_index_map
                indices = self._reshape(inputs[1], inputs[1].shape[:-1])
                return self.node("Gather", x.name, indices.name, axis=axis)
            case "pad" if not any(between for _, _, between in params["padding_config"]):
                before, after, _ = zip(*params["padding_config"], strict=True)
                return self.node("Pad", x.name, self.integers(before + after), names[1])
            case "dot_general":
                return self._product(x, inputs[1], params["dimension_numbers"], result.shape)
            case "conv_general_dilated" if set(params["lhs_dilation"]) == {1}:
                return self._convolution(x, inputs[1], params, result.shape)
        raise NotImplementedError(f"{equation} has no translation to ONNX.")

    def _cast(self, name: str, dtype: np.dtype) -> str:
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _transpose(self, x: _Tensor, order: Sequence[int]) -> _Tensor:
        if list(order) == sorted(order):
            return x
        return _Tensor(
            self.node("Transpose", x.name, perm=list(map(int, order))), [x.shape[i] for i in order]
        )

    def _reshape(self, x: _Tensor, shape: Shape) -> _Tensor:
        if list(x.shape) == list(shape):
            return x
        sizes = [-1 if jax.export.is_symbolic_dim(size) else size for size in shape]
        return _Tensor(self.node("Reshape", x.name, self.integers(sizes)), shape)

    def _broadcast(self, x: _Tensor, axes: Sequence[int], shape: Shape) -> str:
        sizes = dict(zip(axes, x.shape, strict=True))
        x = self._reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
        if list(x.shape) == list(shape):
            return x.name
        parts = (
            self.node("Mul", self._batch_size, self.integers([size // self._batch]))
            if jax.export.is_symbolic_dim(size)
            else self.integers([size])
            for size in shape
        )
        return self.node("Expand", x.name, self.node("Concat", *parts, axis=0))

    def _slice(self, x: _Tensor, spans: dict[int, tuple[int, int, int]]) -> str:
        if not spans:
            return x.name
        starts, ends, steps = zip(*spans.values(), strict=True)
        return self.node("Slice", x.name, *map(self.integers, (starts, ends, list(spans), steps)))

    def _product(self, a: _Tensor, b: _Tensor, axes: Any, shape: Shape) -> str:
        summed, shared = axes

        def matrices(x: _Tensor, side: int) -> _Tensor:
            free = [axis for axis in range(len(x.shape)) if axis not in (*shared[side], *summed[side])]
            groups = (shared[side], *((summed[side], free) if side else (free, summed[side])))
            sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
            x = self._transpose(x, [axis for group in groups for axis in group])
            return self._reshape(x, sizes if shared[side] else sizes[1:])

        left, right = matrices(a, 0), matrices(b, 1)
        product = _Tensor(self.node("MatMul", left.name, right.name), [*left.shape[:-1], right.shape[-1]])
        return self._reshape(product, shape).name

    def _convolution(self, x: _Tensor, kernel: _Tensor, params: Any, shape: Shape) -> str:
        input_order, kernel_order, output_order = params["dimension_numbers"]
        name = self.node(
            "Conv",
            self._transpose(x, input_order).name,
            self._transpose(kernel, kernel_order).name,
            strides=params["window_strides"],
            dilations=params["rhs_dilation"],
            pads=[amount for side in zip(*params["padding"], strict=True) for amount in side],
            group=params["feature_group_count"],
        )
        planes = _Tensor(name, [shape[axis] for axis in output_order])
        return self._transpose(planes, np.argsort(output_order).tolist()).name


def _declaration(name: str, like: Any) -> onnx.ValueInfoProto:
    shape = ["batch" if jax.export.is_symbolic_dim(size) else size for size in like.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), shape)
