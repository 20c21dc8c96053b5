"""The benchmark. `timing` runs every command; each other module measures one feature against its limits."""

from typing import NamedTuple


class Target(NamedTuple):
    """A measurement and its limit. A `limit` of None means that the measurement is only reported."""

    label: str
    measured: float
    limit: float | None
    unit: str
    # Whether `limit` is a lower bound rather than an upper bound.
    is_minimum: bool = False
