"""Group a job's cells by the shapes that they compile to, and cut the groups into tasks."""

from collections import defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from dynairl.data.steps import Steps
from dynairl.errors import InputError
from dynairl.fitting import hardware, programs
from dynairl.fitting.grid import Grid
from dynairl.fitting.options import Options
from dynairl.fitting.protocol import Model
from dynairl.fitting.splits import Unit, in_blocks
from dynairl.fitting.task import FINAL, Cell, Task
from dynairl.fitting.tiles import FEW_FITS, Demand

# Enough fits that the slow ones fill tiles together, and few enough that an interruption loses only seconds.
_FITS_PER_TASK, _GPU_FITS_PER_TASK = 1280, 16_384
_NUMBERS_PER_TASK = 2**31
# Data sets within this factor in length are padded alike.
_LENGTH_SPREAD = 4


def length_classes(lengths: list[int]) -> list[int]:
    """For each length, the longest of those that are padded with it."""
    ceilings, ceiling = {}, 0
    for length in sorted(set(lengths), reverse=True):
        ceiling = ceilings[length] = ceiling if length * _LENGTH_SPREAD > ceiling > 0 else length
    return [ceilings[length] for length in lengths]


@dataclass
class Plan:
    """A job's units and settings, from which any of its cells can be made into tasks."""

    units: list[Unit]
    grid: Grid
    options: Options
    device: str
    _prepared: dict[tuple[int, int], tuple[Steps, Steps | None]] = field(default_factory=dict)
    _unit_models: dict[tuple[int, int], Model] = field(default_factory=dict)

    def get_model(self, cell: Cell) -> Model:
        """The model of a cell's setting, with the fields that its unit settled for itself."""
        model = self.grid.models[cell.setting]
        model_fields = self.units[cell.unit].model_fields
        if model_fields and cell[:2] not in self._unit_models:
            self._unit_models[cell[:2]] = model.replace(**model_fields)
        return self._unit_models.get(cell[:2], model)

    @cached_property
    def _kind_of(self) -> list[int]:
        """For each model of the grid, the first that compiles to the same programs."""
        first: dict[programs.Structure, int] = {}
        return [first.setdefault(programs.split(model)[0], index) for index, model in enumerate(self.grid.models)]

    @property
    def kinds(self) -> dict[int, Model]:
        """One model of each kind."""
        return {kind: self.grid.models[kind] for kind in self._kind_of}

    def check_memory(self) -> None:
        """Refuse a job that cannot fit in memory."""
        longest = max(len(unit.steps) for unit in self.units)
        # What a fit holds between rounds is a small part of what it needs during one.
        numbers = max(m.footprint(longest) + m.footprint(0) * self.options.starts // 20 for m in self.kinds.values())
        if 8 * numbers > hardware.host_bytes():
            raise InputError(
                f"the restarts of one setting would need about {8 * numbers / 2**30:,.0f} GiB, and this job may use "
                f"{hardware.host_bytes() / 2**30:,.0f}: use fewer restarts, a smaller model or shorter units"
            )

    def steps(self, cell: Cell) -> tuple[Steps, Steps | None]:
        """A cell's training steps and, in a fold, the steps that validate it."""
        if (cell.unit, cell.fold) not in self._prepared:
            training, validation = self.units[cell.unit].training, None
            if cell.fold != FINAL:
                held_out = self.units[cell.unit].validation(cell.fold, self.options.validation, self.options.folds)
                training, validation = training[~held_out], in_blocks(training, held_out & training.scored)
            self._prepared[cell.unit, cell.fold] = in_blocks(training, True), validation
        return self._prepared[cell.unit, cell.fold]

    def tasks(self, cells: list[Cell], skip: Container[Cell], shard: tuple[int, int] | None, gpu: bool) -> list[Task]:
        """Tasks for the cells of one stage, less those to `skip` and those of other shards."""
        longest = length_classes([len(unit.steps) for unit in self.units])
        groups: dict[tuple[int, int], list[Cell]] = defaultdict(list)
        trained: dict[int, int] = defaultdict(int)
        for cell in cells:
            trained[longest[cell.unit]] = max(trained[longest[cell.unit]], len(self.steps(cell)[0]))
            # A model concludes its own final fits, so those of different settings cannot share a task.
            groups[cell.setting if cell.fold == FINAL else self._kind_of[cell.setting], longest[cell.unit]].append(cell)
        index, count = shard or (0, 1)
        mine = set(cells[len(cells) * index // count : len(cells) * (index + 1) // count])
        cut = [
            self._cut(group, [cell for cell in group if cell in mine and cell not in skip], trained[size], size, gpu)
            for (_, size), group in groups.items()
        ]
        # Taking turns among the groups lets their compilations overlap.
        return [task for turn in zip_longest(*cut) for task in turn if task is not None]

    def _cut(self, group: list[Cell], wanted: list[Cell], trained: int, longest: int, gpu: bool) -> list[Task]:
        model, starts = self.grid.models[group[0].setting], self.options.starts

        def pools(cells: list[Cell]) -> list[list[Cell]]:
            """The cells that can stand side by side, similar lengths together."""
            found: dict[Hashable, list[Cell]] = defaultdict(list)
            for cell in sorted(cells, key=lambda cell: -len(self.steps(cell)[0])):
                found[(cell.unit, cell.fold) if model.search.shared_data else None].append(cell)
            return list(found.values())

        together = max(map(len, pools(group)))
        if together * starts <= FEW_FITS:
            # The lanes of a narrow tile round differently, so a fit's lane must not depend on the cells beside it.
            together = 1
        demand = Demand(together * starts, trained)
        room = _NUMBERS_PER_TASK * (8 if gpu else 1) // model.footprint(trained)
        fits = min(_GPU_FITS_PER_TASK if gpu else _FITS_PER_TASK, room, demand.fits)
        size, tasks = max(1, fits // starts), []
        for pool in pools(wanted):
            for begin in range(0, len(pool), size):
                cells = pool[begin : begin + size]
                training, validation = zip(*map(self.steps, cells), strict=True)
                models = [self.get_model(cell) for cell in cells]
                held_out = None if cells[0].fold == FINAL else list(validation)
                seeds, restarts = self.options.seeds, self.options.restarts
                tasks.append(
                    Task(cells, models, list(training), held_out, seeds, restarts, demand, longest, self.device)
                )
        return tasks
