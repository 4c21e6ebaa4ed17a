"""The JSON Schema with which editors complete and check a matrix file."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from perfsuite.matrix.plugins import registered
from perfsuite.matrix.tables import Block, Document
from perfsuite.matrix.validate import adapter


class _ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        # Defaults are held in parsed form, such as 0.02 for "2%", which nobody may write.
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    """Build the schema, with every installed kind of engine and workload."""
    tables: dict[tuple[str, str], type] = {("", "document"): Document, ("", "block"): Block}
    for section in ("engines", "workloads"):
        for kind, point in sorted(registered(section).items()):
            tables[section, kind] = point.load().options_type
    references, shared = TypeAdapter.json_schemas(
        [(key, "validation", adapter(table)) for key, table in tables.items()],
        schema_generator=_ForToml,
    )
    definitions = shared["$defs"]
    names = {key: references[key, "validation"]["$ref"].rpartition("/")[2] for key in tables}
    schemas = {key: definitions[name] for key, name in names.items()}
    document = schemas["", "document"]
    block = schemas["", "block"]
    document["properties"]["matrix"] = {"type": "array", "items": block}
    for section in ("engines", "workloads"):
        choices = [_with_kind(schemas[key], key[1]) for key in tables if key[0] == section]
        document["properties"][section] = {
            "type": "object",
            "additionalProperties": {"oneOf": choices},
        }
    return {
        **document,
        "$schema": _ForToml.schema_dialect,
        "title": "perfsuite matrix",
        "$defs": {name: table for name, table in definitions.items() if name not in names.values()},
    }


def _with_kind(table: dict[str, Any], kind: str) -> dict[str, Any]:
    return {
        **table,
        "title": kind,
        "properties": {"kind": {"const": kind}, **table["properties"]},
        "required": ["kind", *table.get("required", [])],
    }
