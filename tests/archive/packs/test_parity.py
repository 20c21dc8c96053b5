"""The Reed-Solomon code writes the parity that released versions wrote, and repairs packs from it."""

import hashlib
from itertools import combinations
from pathlib import Path

import pytest

from pipeline.archive.packs import parity, reed_solomon
from tests.support.home import corrupt_byte

# The stripe and the digests were computed with zfec 1.6, which wrote the parity files of format 2.
STRIPE = [b"cold", b"tier", b"pack", bytes.fromhex("b17b06f6"), bytes.fromhex("2d677557")]
PARITY_DIGESTS_BY_PACK_SIZE = {
    100: "82ee0aba526b218e4683bc9f07ae6d94de77af86fbe7d8a67ad65e40d0a9282d",
    200_704: "0d9f1eee898bc69ea5e5cdf1df86428d78645e8b5736f298e62ec58f134d5e32",
    204_800: "22de7a87ece2db81ef994739db367aa1d0cb5a24440f82fb15dfce53c49c301f",
    17_000_000: "ada06339047bf1f7f9b3373f44ebc519115a766951daf743a191c295d509cc09",
}


def write_pack_with_parity(directory, size):
    path = directory / "pack"
    path.write_bytes(hashlib.shake_128(b"pack").digest(size))
    parity.write_parity(str(path))
    return path


@pytest.mark.parametrize("known_indexes", list(combinations(range(5), 3)))
def test_any_three_blocks_of_a_stripe_give_the_other_two(known_indexes):
    missing_indexes = [index for index in range(5) if index not in known_indexes]
    blocks = reed_solomon.compute_blocks({index: STRIPE[index] for index in known_indexes}, missing_indexes)
    assert blocks == [STRIPE[index] for index in missing_indexes]


@pytest.mark.parametrize(("size", "expected_digest"), PARITY_DIGESTS_BY_PACK_SIZE.items())
def test_parity_file_has_the_bytes_that_format_2_wrote(tmp_path, size, expected_digest):
    path = write_pack_with_parity(tmp_path, size)
    assert hashlib.sha256(Path(f"{path}.parity").read_bytes()).hexdigest() == expected_digest


@pytest.mark.parametrize(
    ("size", "block_indexes"), [(100, [0]), (200_704, [0, 48]), (204_800, [7]), (1_024_000, [0, 1, 128, 249])]
)
def test_corrupt_blocks_up_to_the_parity_count_are_repaired(tmp_path, size, block_indexes):
    path = write_pack_with_parity(tmp_path, size)
    expected = path.read_bytes()
    for index in block_indexes:
        corrupt_byte(path, index * 4096)
    parity.inspect_pack(str(path), repair=True)
    assert path.read_bytes() == expected
