"""Run a program on any number of fits, a tile of fixed shape at a time, so that it is compiled once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Int, PyTree

from dynairl.data.steps import Steps
from dynairl.fitting import hardware, programs
from dynairl.fitting.protocol import Batch, Columns, Model, Parameters, bucket, join, stack, take
from dynairl.kernels.hmm import GPU_CHUNK

# XLA vectorises a CPU loop over 64 fits but not over fewer, which therefore only pay when few fits are wanted.
FEW_FITS = 16
_CPU_WIDTHS = ((2, 1), (FEW_FITS, 8), (np.inf, 64))
_WIDEST_GPU_TILE = 16_384
_HANDOVER_PER_CORE = 64 // hardware.TASKS_PER_GPU
_SHORTEST_BUCKET = 256


class Demand(NamedTuple):
    """How many fits could run side by side, and the most steps that any of them has."""

    fits: int
    steps: int


@dataclass(frozen=True)
class Shape:
    """Where tiles run, and their size."""

    device: Any
    width: int
    capacity: int
    chunk: int | None
    # A GPU takes as long over a few fits as over a full tile, so the last so many of a search go on on the cores.
    handover: int = 0


def choose_shape(model: Model, steps: Steps, demand: Demand, device: Any) -> Shape:
    """The tile that suits a device and fits its memory."""
    on_gpu = device.platform != "cpu"
    capacity = bucket(max(demand.steps, _SHORTEST_BUCKET), 4 if on_gpu or model.search.pays_for_padding else 1)
    per_fit = model.footprint(capacity) * np.dtype(model.search.dtype).itemsize * (2 if on_gpu else 1)
    if not model.search.shared_data:
        per_fit += 2 * capacity * sum(column[:1].nbytes for column in steps.columns.values())
    room = hardware.tile_bytes(device) // per_fit
    if on_gpu:
        width = min(bucket(demand.fits, 4), _WIDEST_GPU_TILE, 2 ** max(0, room.bit_length() - 1))
        handover = min(width // 4, _HANDOVER_PER_CORE * hardware.cores()) if width >= 1024 else 0
        return Shape(device, width, capacity, GPU_CHUNK, handover)
    wanted = next(width for most, width in _CPU_WIDTHS if demand.fits <= most)
    width = max(width for _, width in _CPU_WIDTHS if width <= max(1, min(wanted, room, model.search.widest)))
    return Shape(device, width, capacity, None)


def _cast(tree: PyTree, dtype: type) -> PyTree:
    return jax.tree.map(lambda a: np.asarray(a, dtype) if np.asarray(a).dtype.kind == "f" else a, tree)


@dataclass(frozen=True)
class Tiles:
    """Cells that share a compilation: each pairs one of `models`, alike but for their floats, with some steps."""

    models: list[Model]
    steps: list[Steps]
    shape: Shape
    dtype: type = np.float64

    @cached_property
    def _numbers(self) -> tuple[programs.Structure, list[Any], dict[int, np.ndarray]]:
        """The models' structure and shared arrays, and each float for every cell."""
        distinct = {id(model): model for model in self.models}
        parts = {key: programs.split(model) for key, model in distinct.items()}
        structure, numbers = parts[id(self.models[0])]
        floats = {
            index: np.array([parts[id(model)][1][index] for model in self.models], self.dtype)
            for index, number in enumerate(numbers)
            if isinstance(number, float)
        }
        return structure, _cast(numbers, self.dtype), floats

    @cached_property
    def _data(self) -> tuple[Int[np.ndarray, " cell"], list[Steps], Any]:
        """Each cell's data set, the data sets, and their batches: one each if tiles share data, else one for all."""
        distinct = {id(steps): steps for steps in self.steps}
        places = {key: place for place, key in enumerate(distinct)}
        batches = [self._padded(steps) for steps in distinct.values()]
        shared = self.models[0].search.shared_data
        with jax.enable_x64(True):
            batches = jax.device_put(batches, self.shape.device) if shared else stack(batches)
        return np.array([places[id(steps)] for steps in self.steps]), list(distinct.values()), batches

    def _padded(self, steps: Steps) -> Batch:
        def padded(array: np.ndarray, filler: int = 0) -> np.ndarray:
            dtype = self.dtype if array.dtype.kind == "f" else array.dtype
            whole = np.empty((self.shape.capacity, *array.shape[1:]), dtype)
            whole[: len(array)], whole[len(array) :] = array, filler
            return whole

        columns = {name: padded(column) for name, column in self.models[0].columns(steps).items()}
        block = padded(np.zeros(0, np.int8) if steps.block is None else steps.block)
        return Batch(
            columns, padded(steps.start, True), padded(steps.scored), np.int32(len(steps)), block, self.shape.chunk
        )

    def _tiles(
        self, program: programs.Program, per_fit: PyTree, cells: Int[np.ndarray, " fits"]
    ) -> list[tuple[Any, PyTree]]:
        """For each tile, which fits it held and their results."""
        (structure, numbers, floats), (data_of_cell, _, batches) = self._numbers, self._data
        function = programs.compiled(program, structure, self.shape.device.platform)
        data, width, shared = data_of_cell[cells], self.shape.width, isinstance(batches, list)
        per_fit = _cast(per_fit, self.dtype)

        def run(fits: Int[np.ndarray, " fits"]) -> tuple[Any, PyTree]:
            full = fits[np.arange(width) % len(fits)]
            if shared:
                batch = batches[data[fits[0]]]
            else:
                own = take(batches, data[full])
                batch = Batch(own.columns, own.start, own.scored, own.length.max(), own.block, own.chunk)
            tile = [floats[index][cells[full]] if index in floats else number for index, number in enumerate(numbers)]
            with jax.enable_x64(self.dtype is np.float64), jax.default_device(self.shape.device):
                result = function(tile, take(per_fit, full), batch)
            if self.shape.chunk:  # From a GPU, fetch the arrays together and not one by one.
                result = jax.device_get(result)
            return fits, jax.tree.map(lambda array: np.asarray(array)[..., : len(fits)], result)

        groups = [np.flatnonzero(data == each) for each in np.unique(data)] if shared else [np.arange(len(cells))]
        tiles = [group[begin : begin + width] for group in groups for begin in range(0, len(group), width)]
        on_cores = len(tiles) > 1 and self.shape.device.platform == "cpu"
        return list((hardware.core_pool().map if on_cores else map)(run, tiles))

    @cached_property
    def _on_cores(self) -> Self:
        demand = Demand(self.shape.handover, self.shape.capacity)
        return replace(self, shape=choose_shape(self.models[0], self.steps[0], demand, hardware.cpu()))

    def map(self, program: programs.Program, per_fit: PyTree, cells: Int[np.ndarray, " fits"]) -> PyTree:
        """Run `program` on each fit with the model and the steps of its cell."""
        if program is programs.advance and len(cells) <= self.shape.handover:
            return self._on_cores.map(program, per_fit, cells)
        fits, results = zip(*self._tiles(program, per_fit, cells), strict=True)
        return results[0] if len(results) == 1 else take(join(results), np.argsort(np.concatenate(fits)))

    def infer(self, parameters: Parameters, cells: Int[np.ndarray, " fits"]) -> list[Columns]:
        """Each fit's latents, without the padding."""
        found = {
            fit: {name: array[: len(self.steps[cells[fit]]), ..., lane] for name, array in result.items()}
            for fits, result in self._tiles(programs.infer, parameters, cells)
            for lane, fit in enumerate(fits)
        }
        return [found[fit] for fit in range(len(cells))]
