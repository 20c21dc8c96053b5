"""The catalog of a cold root: the manifest, its entry log, and the journal of uncommitted moves.

Only this package writes `manifest.json`. `Catalog(root)` reads a cold root of any format and modifies nothing, so
it also serves a downloaded snapshot. A format 2 snapshot needs `trash.json` and `packs/packs.json` beside its manifest.
"""
