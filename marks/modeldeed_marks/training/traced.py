"""A torch.export program as an ordinary module.

The module that torch itself gives refuses `eval()`, other batch sizes and, often, other devices.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from modeldeed_marks.training.graphs import Graph
from modeldeed_marks.training.running import scores_in
from modeldeed_protocol.errors import BadInput

STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


class TracedModel(nn.Module):
    """It has the original's state_dict keys and returns its scores. It always computes as in eval mode."""

    fixed_batch: int | None
    """The batch size that is baked into the graph, if it could not be freed. Other sizes run in chunks of it."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        signature = program.graph_signature
        if [spec.kind for spec in signature.input_specs if spec.kind not in STATE] != [InputKind.USER_INPUT]:
            raise BadInput("the exported model does not take exactly one tensor", "export a wrapper that does")
        self._state_names = [str(spec.target) for spec in signature.input_specs if spec.kind in STATE]
        self._adopt(program)
        self._graph = Graph(program.graph_module, _scores_position(program))
        self.fixed_batch = self._graph.traced_batch
        self.input_shape = self._graph.input_shape
        self._vectorises = False
        if self.fixed_batch is not None:
            self._free_batch(self.fixed_batch)
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        state = [self._tensor(name) for name in self._state_names]
        size = self.fixed_batch
        if size is None or inputs.shape[0] == size:
            return self._graph(state, inputs)
        count = len(inputs)
        padding = inputs[-1:].expand(-count % size, *inputs.shape[1:])
        chunks = torch.unflatten(torch.cat([inputs, padding]), 0, (-1, size))
        if self._vectorises:
            scores: Tensor = torch.vmap(lambda chunk: self._graph(state, chunk))(chunks)
        else:
            scores = torch.stack([self._graph(state, chunk) for chunk in chunks])
        rows_kept = scores.shape[1:2] == (size,)
        return (scores.flatten(0, 1) if rows_kept else scores)[:count]

    def _adopt(self, program: ExportedProgram) -> None:
        # Tied weights come back as separate tensors over one storage.
        shared: dict[tuple[object, ...], Tensor] = {}
        for name, tensor in {**program.state_dict, **program.constants}.items():
            assert isinstance(tensor, Tensor)
            *path, leaf = name.split(".")
            owner: nn.Module = self
            for step in path:
                if step not in owner._modules:
                    owner.add_module(step, nn.Module())
                owner = owner.get_submodule(step)
            place = (tensor.data_ptr(), tensor.shape, tensor.stride(), type(tensor))
            own = shared.setdefault(place, tensor.detach().clone())
            if isinstance(tensor, nn.Parameter) and name in program.state_dict:
                shared[place] = parameter = (
                    own if isinstance(own, nn.Parameter) else nn.Parameter(own, own.is_floating_point())
                )
                owner.register_parameter(leaf, parameter)
            else:
                owner.register_buffer(leaf, own, persistent=name in program.state_dict)

    def _tensor(self, name: str) -> Tensor:
        found: Any = self
        for step in name.split("."):
            found = getattr(found, step)
        assert isinstance(found, Tensor)
        return found

    @torch.no_grad()
    def _free_batch(self, size: int) -> None:
        """Take the fastest way to run other batch sizes that agrees with running chunk by chunk."""
        inputs = self._graph.sample(3 * size)
        expected = self(inputs)

        def agrees(run: Callable[[], Tensor]) -> bool:
            try:
                scores = run()
            except (RuntimeError, IndexError, ValueError):
                return False
            return scores.shape == expected.shape and torch.allclose(scores, expected, rtol=1e-3, atol=1e-4)

        freed = self._graph.with_free_batch()
        if agrees(lambda: freed([self._tensor(name) for name in self._state_names], inputs)):
            self._graph, self.fixed_batch = freed, None
        else:
            self._vectorises = True
            self._vectorises = agrees(lambda: self(inputs))


def _scores_position(program: ExportedProgram) -> int:
    """Which of the graph's flat outputs holds the scores."""
    specs = program.graph_signature.output_specs
    positions = [place for place, spec in enumerate(specs) if spec.kind is OutputKind.USER_OUTPUT]
    markers = [torch.tensor([place]) for place in positions]
    return int(scores_in(pytree.tree_unflatten(markers, program.call_spec.out_spec)))
