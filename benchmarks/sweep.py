"""The paper's model selection on the CPU: against the recipe, on one core and on two, and what it finds."""

from common import Run, Workspace, describe, header, need, pin, row

MICE = need("labyrinth", "ten_mice.csv.gz")
PAPER = {"states": "1,2,3,4", "kappa": "1,10,100,1000", "sigma": "2,4,8,16,32,64,128,256", "gamma": "0.6,0.7,0.8,0.9"}
FITS = 51_200


def command(**changes: str) -> list[object]:
    grid = [part for name, values in (PAPER | changes).items() for part in (f"--{name}", values)]
    return ["fit", "irl", MICE, "--maze", "labyrinth", "--no-habits", *grid, "--restarts", 10, "--test", 0.2]


def main() -> None:
    pin(1)
    import pandas as pd
    import recipe
    from mice import claims

    import dynairl as dr

    describe()
    # The mean number of steps that a fit of the sweep trains on, and the recipe's mean time over its four sizes.
    table = pd.read_csv(MICE)
    paths = dr.read_paths(table[table["subject"] == "B4"].head(round(0.64 * len(table) / 10)), dr.labyrinth())
    per_fit = recipe.ITERATIONS * sum(recipe.seconds_per_iteration(paths, states) for states in (1, 2, 3, 4)) / 4
    header("The paper's sweep", "fits", "cores", "seconds", "peak GB", "times faster than the recipe on as many cores")
    row("the recipe, extrapolated", FITS, 1, per_fit * FITS, "", "")
    with Workspace() as space:

        def cold(cores: int, **changes: str) -> Run:
            space.forget_compilations()
            return space.dynairl(*command(**changes), "--device", "cpu", cores=cores)

        # The better of two runs each, taken in turns, since a shared machine's pace drifts.
        two, one = map(min, zip(*((cold(2), cold(1)) for _ in range(2)), strict=True))
        for fits, cores, run in (FITS, 2, two), (FITS, 1, one), (FITS // 4, 2, cold(2, gamma="0.8")):
            row("dynairl, nothing compiled", fits, cores, *run[:2], per_fit * fits / cores / run.seconds)
        print(f"\nTwo cores are {one.seconds / two.seconds:.2f} times as fast as one.")
        claims(dr.load(two.out))


if __name__ == "__main__":
    main()
