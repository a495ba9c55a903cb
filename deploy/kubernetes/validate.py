"""Checks raycluster.yaml against KubeRay's schema, offline.

Its argument is `ray-operator/config/crd/bases/ray.io_rayclusters.yaml` in a checkout of KubeRay.
"""

import sys
from pathlib import Path
from typing import Any

import jsonschema
import yaml

MANIFEST = Path(__file__).with_name("raycluster.yaml")


def strict(schema: Any) -> Any:
    """Kubernetes drops a field that it does not know, and a misspelt one must not pass."""
    if isinstance(schema, list):
        return list(map(strict, schema))
    if not isinstance(schema, dict):
        return schema
    is_object = schema.get("type") == "object" and "properties" in schema
    closed = {"additionalProperties": False} if is_object else {}
    return closed | {key: strict(value) for key, value in schema.items()}


def validate(definition: Path, manifest: Path = MANIFEST) -> None:
    versions = yaml.load(definition.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    (cluster,) = (d for d in yaml.safe_load_all(manifest.read_text()) if d["kind"] == "RayCluster")
    (version,) = (each for each in versions if cluster["apiVersion"] == f"ray.io/{each['name']}")
    jsonschema.validate(cluster, strict(version["schema"]["openAPIV3Schema"]))


if __name__ == "__main__":
    validate(*map(Path, sys.argv[1:]))
    print("valid")
