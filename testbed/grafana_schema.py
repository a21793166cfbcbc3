"""Checks dashboards against the models of Grafana's Foundation SDK. Needs Python 3.11.

Usage: grafana_schema.py FILE...

The SDK's own loader skips unknown fields and checks no value, so this walks its types instead.
"""

import enum
import fcntl
import functools
import importlib
import inspect
import json
import re
import subprocess
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

SDK_VERSION = "1769699379!11.6.0"
TOOLS = Path(__file__).resolve().parent.parent / ".tools"

# Each JSON field of an object, and its type.
Fields = dict[str, Any]

# The SDK has no model of a Postgres query. These are from Grafana's `SQLQuery`.
SQL_QUERY: Fields = {
    "refId": str,
    "editorMode": Literal["code", "builder"],
    "format": Literal["table", "time_series"],
    "rawQuery": bool,
    "rawSql": str,
}


def install_sdk() -> None:
    prefix = TOOLS / f"grafana-foundation-sdk-{SDK_VERSION.replace('!', '-')}"
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
            package = f"grafana-foundation-sdk=={SDK_VERSION}"
            subprocess.run([*pip, "--no-deps", "--target", prefix, package], check=True)
            (prefix / "installed").touch()
    sys.path.insert(0, str(prefix))


def models(name: str) -> Any:
    return importlib.import_module(f"grafana_foundation_sdk.models.{name}")


@functools.cache
def fields_of(model: Any) -> Fields:
    """Only `to_json` knows a field's JSON name. One that `__init__` lacks is a constant."""
    hints = typing.get_type_hints(model)
    parameters = inspect.signature(model).parameters
    source = inspect.getsource(model.to_json)
    literal: Any = Literal
    return {
        key: hints[name] if name in parameters else literal[getattr(model(), name)]
        for key, name in re.findall(r'"(\w+)"(?::|\] =) self\.(\w+)', source)
    }


def check(value: Any, expected: Any, path: str) -> Iterator[str]:
    """Yields each way in which `value` is not of the type, or `Fields`, `expected`."""
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if isinstance(expected, dict):
        yield from check_object(value, expected, path)
    elif origin in (typing.Union, types.UnionType):
        yield from check_union(value, arguments, path)
    elif origin is Literal or isinstance(expected, enum.EnumMeta):
        allowed = [getattr(choice, "value", choice) for choice in arguments or expected]
        if value not in allowed:
            yield f"{path}: {value!r} is not one of {allowed}"
    elif origin is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from check(item, arguments[0], f"{path}[{index}]")
    elif origin is dict and isinstance(value, dict):
        yield from check_object(value, dict.fromkeys(value, arguments[1]), path)
    elif expected is models("dashboard").Panel and isinstance(value, dict):
        yield from check_panel(value, path)
    elif hasattr(expected, "to_json"):
        yield from check_object(value, fields_of(expected), path)
    elif expected not in (object, type(value)) and (expected, type(value)) != (
        float,
        int,
    ):
        yield f"{path}: {value!r} is not of type {expected.__name__}"


def check_object(value: Any, fields: Fields, path: str) -> Iterator[str]:
    if not isinstance(value, dict):
        yield f"{path}: {value!r} is not an object"
        return
    for key, item in value.items():
        if key in fields:
            yield from check(item, fields[key], f"{path}.{key}")
        else:
            yield f"{path}: unknown field {key!r}"


def check_union(value: Any, choices: tuple[Any, ...], path: str) -> Iterator[str]:
    """Reports the faults of the choice that comes nearest."""
    if value is not None:
        choices = tuple(choice for choice in choices if choice is not types.NoneType)
    dashboard = models("dashboard")
    if dashboard.RowPanel in choices and isinstance(value, dict):
        choices = (
            dashboard.RowPanel if value.get("type") == "row" else dashboard.Panel,
        )
    yield from min((list(check(value, choice, path)) for choice in choices), key=len)


def check_panel(panel: dict[str, Any], path: str) -> Iterator[str]:
    """A panel's options depend on its type, and its queries on its data source."""
    dashboard = models("dashboard")
    try:
        plugin = models(str(panel.get("type")))
    except ModuleNotFoundError:
        yield f"{path}: unknown panel type {panel.get('type')!r}"
        return
    queries = {
        "prometheus": models("prometheus").Dataquery,
        "grafana-postgresql-datasource": SQL_QUERY,
    }
    source = panel.get("datasource", {}).get("type")
    if source not in queries:
        yield f"{path}: unknown data source type {source!r}"
        return
    units = tuple(
        unit for name, unit in vars(models("units")).items() if name[0].isupper()
    )
    literal: Any = Literal
    custom = fields_of(plugin.FieldConfig) if hasattr(plugin, "FieldConfig") else {}
    defaults = fields_of(dashboard.FieldConfig) | {
        "custom": custom,
        "unit": literal[units],
    }
    fields = fields_of(dashboard.Panel) | {
        "options": plugin.Options,
        "targets": types.GenericAlias(list, (queries[source],)),
        "fieldConfig": fields_of(dashboard.FieldConfigSource) | {"defaults": defaults},
    }
    yield from check_object(panel, fields, path)

    properties = defaults | {f"custom.{key}": kind for key, kind in custom.items()}
    for index, override in enumerate(panel.get("fieldConfig", {}).get("overrides", [])):
        given = {
            item.get("id"): item.get("value") for item in override.get("properties", [])
        }
        yield from check_object(
            given, properties, f"{path}.fieldConfig.overrides[{index}]"
        )


def main(files: list[str]) -> int:
    if not files:
        print(__doc__, file=sys.stderr)
        return 2
    install_sdk()
    model = models("dashboard").Dashboard
    faults = [
        fault
        for file in files
        for fault in check(json.loads(Path(file).read_bytes()), model, file)
    ]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
