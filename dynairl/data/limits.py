"""Sizes past which input is refused. `docs/limits.md` lists them."""

from dynairl.errors import InputError

ROWS = 50_000_000
BYTES = 2 * 2**30
LINE_LENGTH = 2**24
LOCATIONS = 1_000_000
STATES = 64
FITS = 10_000_000
MOVE_PAIRS = 20_000
MOVE_PAIRS_PER_MOVE = 16


def check_rows(count: float, what: str) -> None:
    """Refuse more rows, steps or bins than `ROWS`."""
    if count > ROWS:
        raise InputError(f"{what} gives {count:,.0f} rows, over the limit of {ROWS:,}")


def check_bytes(count: int, path: object) -> None:
    """Refuse a file that holds more than `BYTES` once unpacked."""
    if count > BYTES:
        raise InputError(f"{path} holds more than the limit of {BYTES >> 30} GiB, unpacked")


def check_move_pairs(pair_count: int, move_count: int) -> None:
    """Refuse a maze with too many pairs of consecutive moves for habits. A hub has the square of its edges."""
    limit = min(ROWS, max(MOVE_PAIRS, MOVE_PAIRS_PER_MOVE * move_count))
    if pair_count > limit:
        raise InputError(
            f"habits need a term for each pair of consecutive moves, and this maze has {pair_count:,}, over its limit "
            f"of {limit:,}: pass --no-habits"
        )
