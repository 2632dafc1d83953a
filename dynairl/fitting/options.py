"""The options that every model's fit shares."""

from dataclasses import dataclass

from dynairl.errors import InputError, check_choice, check_count, check_number

MOST_RESTARTS = 100_000


@dataclass(frozen=True)
class Options:
    """What decides a fit besides its model, grid and data. `dynairl.fit` documents the fields."""

    restarts: int
    per: str = "subject"
    seeds: tuple[int, ...] = (0,)
    test: float = 0.0
    validation: float = 0.2
    folds: int | None = None

    def __post_init__(self) -> None:
        check_choice("per", self.per, ("subject", "session", "all"))
        check_count("restarts", self.restarts, 1, MOST_RESTARTS // max(1, len(self.seeds)))
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise InputError(f"seed must list different whole numbers, not {list(self.seeds)}")
        for seed in self.seeds:
            check_count("seed", seed, 0, 2**63 - 1)
        check_number("test", self.test, 0, 1, "[)")
        check_number("validation", self.validation, 0, 1, "()")
        if self.folds is not None:
            check_count("folds", self.folds, 2, 100)

    @property
    def starts(self) -> int:
        """How many starting points each setting gets."""
        return self.restarts * len(self.seeds)
