"""Convert earlier formats to the current one, a version at a time.

Migrations work on plain dicts of stored keys, and import none of the classes that they describe.
"""

from typing import Any

from inion.serialization.migrations import format_1, format_2


def migrate_file(version: int, kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """Convert the content of a `.inion` file of format `version`."""
    if version < 2:
        content = format_1.from_format_1(content)
    return format_2.migrate_file(kind, content) if version < 3 else content


def migrate_graph(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the `model` entry of an ONNX graph's metadata in the current format."""
    content = metadata["model"]
    if "format" not in content:
        content = format_1.migrate_format_1_graph(content, metadata["sfreq"])
    if content["format"] < 3:
        content = {"method": None, "fingerprints": None} | format_2.migrate_model(content)
    return content
