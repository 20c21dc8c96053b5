"""Collects the JSON keys that users depend on. `python -m tests.support.serialized_keys` rewrites the snapshot."""

import json
import pkgutil
from importlib import import_module
from string import Formatter
from typing import get_args, get_type_hints

import pipeline
from pipeline.batch.model import Batch
from pipeline.documents import Document
from pipeline.notices import Notice, load_all_templates
from tests import ROOT

SNAPSHOT_PATH = ROOT / "tests" / "compatibility" / "serialized_keys.json"


def _list_subclasses(base):
    return [descendant for subclass in base.__subclasses__() for descendant in (subclass, *_list_subclasses(subclass))]


def _collect_struct_keys(annotation, keys_by_class):
    """Add the keys of each Struct that is reachable from the type `annotation` to `keys_by_class`."""
    for argument in get_args(annotation):
        _collect_struct_keys(argument, keys_by_class)
    if hasattr(annotation, "__struct_encode_fields__") and annotation not in keys_by_class:
        config = annotation.__struct_config__
        tags = [f"{config.tag_field}={config.tag}"] if config.tag_field else []
        keys_by_class[annotation] = " ".join(sorted([*tags, *annotation.__struct_encode_fields__]))
        for field_type in get_type_hints(annotation).values():
            _collect_struct_keys(field_type, keys_by_class)


def list_record_keys():
    """Return one line for each serialized record type, with its keys. Class names are omitted, as they may change."""
    for module in pkgutil.walk_packages(pipeline.__path__, "pipeline."):
        if not module.name.endswith(("__main__", ".win32")):
            import_module(module.name)
    documents = [document for document in _list_subclasses(Document) if document.__module__.startswith("pipeline.")]
    keys_by_class = {}
    for record_type in (Batch, Notice, *documents):
        _collect_struct_keys(record_type, keys_by_class)
    return sorted(set(filter(None, keys_by_class.values())))


def list_notice_keys():
    """Return one line for each notice, with its code and the keys of its values."""
    return sorted(" ".join([code, *_list_placeholders(template)]) for code, template in load_all_templates().items())


def _list_placeholders(template):
    return sorted({name for _, name, _, _ in Formatter().parse(template.english + template.next_step) if name})


def read_schema(name):
    """Return the published JSON schema `name` without its descriptions."""
    text = (ROOT / "docs" / "schemas" / f"{name}.schema.json").read_text("utf-8")
    return json.loads(
        text, object_pairs_hook=lambda pairs: {key: value for key, value in pairs if key != "description"}
    )


def list_schema_lines(name):
    """Return one line for each property of each definition in the schema `name`."""
    schema = read_schema(name)
    definitions = {"(root)": schema, **schema.get("$defs", {})}
    return sorted(
        f"{title}.{key}{' (required)' if key in definition.get('required', ()) else ''}: {json.dumps(value)}"
        for title, definition in definitions.items()
        for key, value in definition.get("properties", {}).items()
    )


COLLECTORS = {
    "records": list_record_keys,
    "notices": list_notice_keys,
    "batch schema": lambda: list_schema_lines("batch"),
    "policy schema": lambda: list_schema_lines("policy"),
}

if __name__ == "__main__":
    snapshot = {section: collect() for section, collect in COLLECTORS.items()}
    SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1) + "\n", "utf-8", newline="\n")
