"""The graph of a torch.export program, freed from the mode, the device and the batch size of its tracing."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from modeldeed_protocol.errors import BadInput

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)
EVAL_ARGUMENTS = {"train": False, "training": False, "use_input_stats": False, "dropout_p": 0.0}


class Graph:
    """A function from a model's state and a batch to its scores. It holds no weights, so copies of a model share it."""

    def __init__(self, module: GraphModule, scores_position: int) -> None:
        for node in _nodes(module):
            _put_in_eval_mode(node)
        _recompile(module)
        self._scores_position = scores_position
        self._module = module
        self._by_device = {torch.device("cpu"): module}
        self._example = module.graph.find_nodes(op="placeholder")[-1].meta["val"]

    def __deepcopy__(self, memo: object) -> "Graph":
        return self

    def __call__(self, state: list[Tensor], inputs: Tensor) -> Tensor:
        if inputs.device not in self._by_device:
            self._by_device[inputs.device] = self._moved(inputs.device)
        scores: Tensor = self._by_device[inputs.device].forward(*state, inputs)[self._scores_position]
        return scores

    @property
    def traced_batch(self) -> int | None:
        size = self._example.shape[0]
        return size if isinstance(size, int) else None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(map(int, self._example.shape[1:]))

    def sample(self, count: int) -> Tensor:
        """Arbitrary inputs that the graph accepts."""
        shape, dtype = (count, *self.input_shape), self._example.dtype
        values = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        return (values if dtype.is_floating_point else values.round()).to(dtype)

    def with_free_batch(self) -> "Graph":
        """A guess, to be checked: every reshape has the rows first, as in `x.view(x.size(0), -1)`."""
        module = _copy(self._module)
        for node in _nodes(module):
            if node.target in RESHAPES and node.meta["val"].ndim:
                node.update_arg(1, [-1, *node.meta["val"].shape[1:]])
        return Graph(module, self._scores_position)

    def _moved(self, device: torch.device) -> GraphModule:
        module = _copy(self._module)
        for node in _nodes(module):
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs), lambda value: device if isinstance(value, torch.device) else value
            )
        _recompile(module)
        return module


def _copy(module: GraphModule) -> GraphModule:
    inner = {name: _copy(child) for name, child in module.named_children() if isinstance(child, GraphModule)}
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return GraphModule(inner, graph)


def _nodes(module: GraphModule) -> Iterator[Node]:
    for part in module.modules():
        if isinstance(part, GraphModule):
            yield from list(part.graph.nodes)


def _recompile(module: GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, GraphModule):
            part.recompile()


def _put_in_eval_mode(node: Node) -> None:
    if not isinstance(node.target, torch._ops.OpOverload):
        return
    counts_batches = node.target is aten.add_.Tensor and str(node.args[0]).endswith("num_batches_tracked")
    if (node.target is aten._assert_tensor_metadata.default or counts_batches) and not node.users:
        node.graph.erase_node(node)
        return
    names = [argument.name for argument in node.target._schema.arguments]
    given = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    if given.get("running_mean", True) is None:
        return  # Without running statistics, a normalisation does the same in both modes.
    if "functional" in str(node.target) and given.get("training"):
        raise BadInput(
            "the model was exported in training mode", "call model.eval() before torch.export.export, and export again"
        )
    for name, value in EVAL_ARGUMENTS.items():
        if name in node.kwargs:
            node.update_kwarg(name, value)
        elif name in given:
            node.update_arg(names.index(name), value)
