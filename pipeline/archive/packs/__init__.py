"""Packs: many cold sessions in one solid `.tar.zst`, with their logs decompressed and parity beside it."""
