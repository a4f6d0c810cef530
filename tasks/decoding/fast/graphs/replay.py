"""Searches a batch by replaying a graph for each step, and changes the graph as sources end and beams grow."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from torch import Tensor

from benchloom.tasks.decoding.engine import Generated
from benchloom.tasks.decoding.fast.graphs import capture
from benchloom.tasks.decoding.fast.graphs.decoder import State
from benchloom.tasks.decoding.fast.graphs.layers import STACKS
from benchloom.tasks.decoding.fast.graphs.shapes import Shape, first_to_hold, length_bucket, row_buckets, step_buckets
from benchloom.tasks.decoding.settings import Settings

_STEPS_PER_WAIT = 2  # A wait leaves the GPU idle for a moment, and a step past the end wastes far more.


def obstacle(network: Any, settings: Settings) -> str | None:
    """Why this search cannot be replayed, if it cannot."""
    config = network.config
    if not capture.has_graphs(network.device):
        return f"the device is a {network.device.type.upper()}"
    if config.model_type not in STACKS:
        return f"graphs cover the model types {', '.join(STACKS)}, not {config.model_type}"
    if options := settings.further_options:
        return f"graphs do not implement {', '.join(options)}"
    if isinstance(settings.options.get("forced_eos_token_id"), list):
        return "graphs do not implement a list as forced_eos_token_id"
    if settings.max_new_tokens > getattr(config, "max_position_embeddings", settings.max_new_tokens):
        return f"the length limit is past the model's {config.max_position_embeddings} positions"
    return None


class GraphReplay:
    def __init__(self, network: Any, settings: Settings) -> None:
        self.graphs = capture.Graphs()
        self._settings, self._like = settings, network.lm_head.weight.new_empty(0)
        self._steps = step_buckets(settings.max_new_tokens)
        self._stack = STACKS[network.config.model_type](network, self._steps[-1])
        self._state: State | None = None

    def prepare(self, batches: Iterable[tuple[int, int]]) -> None:
        """Capture every graph that batches of these sizes may need, but for those that take more memory."""
        if not (sizes := list(batches)):
            return
        widths = sorted({length_bucket(tokens) for _, tokens in sizes})
        state = self._state_for(max(count for count, _ in sizes), widths[-1])
        shapes = [Shape(*each) for each in product(row_buckets(state.largest.rows), widths, self._steps)]
        for shape in reversed(shapes):  # Smaller ones can then use the memory of larger ones.
            if state.trails.fits(shape.rows, shape.steps):
                for _ in range(2):  # The first replay uploads the graph.
                    state.step.zero_()
                    self.graphs.run(shape, partial(state.take_step, shape))

    def search(self, encoded: Tensor, present: Tensor, lengths: list[int] | None) -> Generated:
        count, width, captures = len(present), length_bucket(present.shape[1]), self.graphs.captures
        state = self._state_for(count, width)
        sizes, slots = row_buckets(state.largest.rows), 0
        shape = Shape(first_to_hold(count, sizes), width, steps=0)
        outputs = state.step.new_zeros(state.largest.rows, state.largest.steps)
        state.begin(shape, encoded, present, lengths)
        for length in range(1, self._settings.max_new_tokens + 1):
            if length > shape.steps:
                shape = self._lengthened(state, shape)
            self.graphs.run(shape, partial(state.take_step, shape))
            slots += shape.rows
            if length % _STEPS_PER_WAIT:
                continue
            done = state.done(shape.rows)
            if not (left := shape.rows - int(done.sum())):
                break
            if (rows := first_to_hold(left, sizes)) < shape.rows:
                state.collect(shape.rows, outputs)
                state.shrink(shape, done, rows)
                shape = shape._replace(rows=rows)
        state.collect(shape.rows, outputs)
        generated = Generated.of(outputs[:count, :length].tolist(), slots, self._settings)
        return replace(generated, flag="late-capture" if self.graphs.captures > captures else None)

    def _state_for(self, count: int, width: int) -> State:
        rows, widest, _ = self._state.largest if self._state else (0, 0, 0)
        if not self._state or count > rows or width > widest:
            self.graphs.forget()
            self._state = None  # Free the old one first.
            largest = Shape(max(count, rows), max(width, widest), self._steps[-1])
            self._state = State(self._stack, self._settings, largest, self._like)
        return self._state

    def _lengthened(self, state: State, shape: Shape) -> Shape:
        steps = first_to_hold(shape.steps + 1, self._steps)
        if not state.trails.fits(shape.rows, steps):
            self.graphs.forget()
        state.trails.lengthen(shape.rows, shape.steps, steps)
        return shape._replace(steps=steps)
