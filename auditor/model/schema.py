"""The JSON Schema of a saved audit. `python -m auditor.model.schema` prints it."""

import json
from typing import Any

import msgspec

from auditor.model.audit import SCHEMA, Audit

# Every audit of this format has these, though the model gives them defaults. A field that is added later must not be
# listed, or the audits saved before it would stop being valid.
_ALWAYS_WRITTEN = {
    "Audit": ("schema", "files", "findings", "run"),
    "Files": ("scanned", "skipped"),
    "Finding": ("fingerprint", "related", "origin", "verdict", "evidence"),
    "Run": ("total_pss_bytes", "processes"),
    "Process": ("rank", "pss_bytes", "devices"),
    "DeviceUse": ("peak_allocated_bytes", "driver_bytes"),
}
_PLACES = ("Finding", "Location", "Related", "Edit")
_COUNTED_FROM_ONE = ("line", "column", "end_line", "end_column")


def json_schema() -> dict[str, Any]:
    """It allows fields that it does not name, since later releases may add some."""
    _, definitions = msgspec.json.schema_components([Audit])
    for name, fields in _ALWAYS_WRITTEN.items():
        definitions[name]["required"] += fields
    for name in _PLACES:
        for field in _COUNTED_FROM_ONE:
            definitions[name]["properties"][field]["minimum"] = 1
    audit = definitions.pop("Audit")
    audit["properties"]["schema"] = {"const": SCHEMA}
    # The default is this release's number, which says nothing about the format.
    del audit["properties"]["version"]["default"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **audit, "$defs": definitions}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
