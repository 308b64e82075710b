"""The error for mistakes that the user can mend."""

from collections.abc import Collection, Iterable


class InputError(Exception):
    """Its message says where, what was expected, what was found and what to do."""


def listing(items: Iterable[object], most: int = 10, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = [f"and {len(texts) - most:,} more"] if len(texts) > most else []
    return separator.join(texts[:most] + more)


def bullets(items: Iterable[object], most: int = 20) -> str:
    return "\n  " + listing(items, most, "\n  ")


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def require_choice(key: str, value: object, allowed: Collection[object]) -> None:
    if value not in list(allowed):
        raise InputError(f"{key} must be one of {listing(allowed, 40)}, not {value!r}.")


def require_number(
    key: str, value: object, low: float, high: float = float("inf"), whole: bool = False
) -> None:
    """Refuse a setting that is not a number in [low, high]."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or (whole and not isinstance(value, int))
        or not low <= value <= high
    ):
        span = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise InputError(f"{key} must be a {'whole ' * whole}number {span}, not {value!r}.")
