"""A systematic Reed-Solomon erasure code over GF(256), computed by Lagrange interpolation.

Each block of a stripe is the value of one polynomial at that block's evaluation point. The field polynomial and the
points are part of the parity file format, and give the same blocks as Rizzo's Vandermonde code.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import accumulate

_FIELD_POLYNOMIAL = 0x11D
_GROUP_ORDER = 255


def _multiply_by_generator(value: int) -> int:
    return (value << 1) ^ _FIELD_POLYNOMIAL if value & 0x80 else value << 1


_POWERS = list(accumulate(range(_GROUP_ORDER - 1), lambda power, _: _multiply_by_generator(power), initial=1))
_LOGARITHMS = {power: exponent for exponent, power in enumerate(_POWERS)}


def compute_blocks(known_blocks: Mapping[int, bytes], block_indexes: Iterable[int]) -> list[bytes]:
    """Return the blocks at `block_indexes`, none of which may be a key of `known_blocks`.

    `known_blocks` maps indexes from 0 to 255 to blocks of equal length, and has as many items as the stripe has data
    blocks. Encoding computes parity blocks from the data blocks, and repair computes data blocks from any valid ones.
    """
    points = [_get_evaluation_point(index) for index in known_blocks]
    # Products are sums of logarithms, and subtraction in GF(256) is XOR.
    denominators = [sum(_LOGARITHMS[point ^ other] for other in points if other != point) for point in points]
    block_size = len(next(iter(known_blocks.values())))
    computed_blocks = []
    for target in map(_get_evaluation_point, block_indexes):
        numerator = sum(_LOGARITHMS[target ^ point] for point in points)
        total = 0
        for point, denominator, block in zip(points, denominators, known_blocks.values(), strict=True):
            exponent = (numerator - _LOGARITHMS[target ^ point] - denominator) % _GROUP_ORDER
            # `translate` and XOR of large integers process a whole block in C.
            total ^= int.from_bytes(block.translate(_build_multiplication_table(exponent)), "little")
        computed_blocks.append(total.to_bytes(block_size, "little"))
    return computed_blocks


def _get_evaluation_point(block_index: int) -> int:
    return _POWERS[block_index - 1] if block_index else 0


@cache
def _build_multiplication_table(exponent: int) -> bytes:
    """Return the `bytes.translate` table that multiplies each byte by the generator to the power of `exponent`."""
    return bytes(_POWERS[(exponent + _LOGARITHMS[value]) % _GROUP_ORDER] if value else 0 for value in range(256))
