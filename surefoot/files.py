"""Reads the files that users write, and checks them against a msgspec schema with errors that name the field."""

import math
import os
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from surefoot.errors import InputError, suggestion

Schema = TypeVar("Schema")

MAX_TEXT_BYTES = 1 << 20
MAX_DEPTH = 32  # of tables and lists within each other
# tomllib needs time and memory in the square of a dotted key's parts, so this one is refused before it parses.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}[.=\]]""")


def quantity(unit: str, low: float, high: float) -> msgspec.Meta:
    """Annotates a number with its unit and plausible range. A value outside it is usually in another unit."""
    return msgspec.Meta(ge=low, le=high, extra={"unit": unit})


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit / 2**20:g} MiB")
    return content


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return "\n".join(read_bytes(path, limit).decode("utf-8-sig").splitlines())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save it as UTF-8") from None


def quote_line(text: str, number: int) -> str:
    """The end of a message about a syntax error. Quoting shows a tab or a no-break space for what it is."""
    lines = text.split("\n")
    return f", in line {number}: {lines[number - 1]!r:.80}" if number <= len(lines) else ", at its end"


def check_depth(depth: int, path: Path) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{path}: nested too deeply; the limit is {MAX_DEPTH} levels")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        table = None if _DEEP_KEY.search(text) else tomllib.loads(text)
    except ValueError as error:
        cause, _, line = str(error).partition(" (at line ")
        place = quote_line(text, int(line.partition(",")[0])) if line else ""
        raise InputError(f"{path}: not valid TOML: {cause}{place}") from None
    except RecursionError:
        table = None
    check_depth(MAX_DEPTH + 1 if table is None else _depth(table), path)
    return table or {}


def _depth(table: dict[str, Any]) -> int:
    depth, level = 0, list[Any]([table])
    while level:
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        depth, level = depth + 1, [item for item in items if isinstance(item, dict | list)]
    return depth


def path_in(file: Path, written: str) -> Path:
    """A path that `file` gives, perhaps with `~` or Windows' separators. A relative one starts at the file's folder."""
    return file.parent / os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111  pathlib's raises on `~nobody`


def write_atomically(path: Path, content: bytes) -> None:
    """Replaces `path` so that a power cut leaves either the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def fold(key: str) -> str:
    """`Max-Torque` means `max_torque`."""
    return key.lower().replace("-", "_")


def fold_keys(table: dict[str, Any], where: str) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in table.items():
        name = fold(str(key))
        if name in folded:
            raise InputError(f"{where}: '{key}' is given twice, in different spellings")
        folded[name] = value
    return folded


def refuse_repeats(names: list[str], where: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{where} '{name}' is given twice")


def convert(data: Any, schema: type[Schema], where: str) -> Schema:
    """`data` as `schema`. Keys and fixed choices may be in any letter case; unknown keys are refused."""
    return msgspec.convert(_checked(data, inspect.type_info(schema), where), schema)


def _checked(value: Any, kind: inspect.Type, where: str, unit: str = "") -> Any:
    """Walks the schema itself because msgspec's messages name no unit, no near match and no table."""
    match kind:
        case inspect.Metadata():
            return _checked(value, kind.type, where, (kind.extra or {}).get("unit", ""))
        case inspect.UnionType():
            if value is None and kind.includes_none:
                return None
            return _checked_union(value, kind, where)
        case inspect.StructType():
            return _checked_table(_expect(value, dict, "a table", where), kind, where)
        case inspect.DictType():
            table = _expect(value, dict, "a table", where)
            return {key: _checked(item, kind.value_type, f"{where}: {key}") for key, item in table.items()}
        case inspect.ListType() | inspect.VarTupleType():
            items = _expect(value, (list, tuple), "a list", where)
            _check_length(len(items), kind.min_length or 0, kind.max_length, where)
            return [_checked(item, kind.item_type, _item(where, index, item)) for index, item in enumerate(items)]
        case inspect.TupleType():
            items = _expect(value, (list, tuple), "a list", where)
            _check_length(len(items), len(kind.item_types), len(kind.item_types), where)
            return [_checked(item, part, where) for item, part in zip(items, kind.item_types, strict=True)]
        case inspect.LiteralType():
            return _checked_choice(value, kind.values, where)
        case inspect.EnumType():
            return _checked_choice(value, tuple(member.value for member in kind.cls), where)
        case inspect.FloatType() | inspect.IntType():
            return _checked_number(value, kind, where, unit)
        case inspect.StrType():
            return _expect(value, str, "text in quotes", where)
        case inspect.BoolType():
            return _expect(value, bool, "true or false", where)
    return value


def _expect(value: Any, kinds: type | tuple[type, ...], wanted: str, where: str) -> Any:
    if not isinstance(value, kinds):
        raise InputError(f"{where}: expected {wanted}, got {value!r:.60}")
    return value


def _item(where: str, index: int, item: Any) -> str:
    name = item.get("name") if isinstance(item, dict) else None
    return f"{where} '{name}'" if isinstance(name, str) else f"{where} {index + 1}"


def _check_length(length: int, least: int, most: int | None, where: str) -> None:
    if length < least or (most is not None and length > most):
        wanted = str(least) if least == most else f"at least {least}" if length < least else f"at most {most}"
        raise InputError(f"{where}: expected {wanted} entries, got {length}")


def _checked_union(value: Any, kind: inspect.UnionType, where: str) -> Any:
    errors = []
    for option in kind.types:
        if not isinstance(option, inspect.NoneType):
            try:
                return _checked(value, option, where)
            except InputError as error:
                errors.append(error)
    raise errors[0]


def _checked_table(table: dict[str, Any], kind: inspect.StructType, where: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    table = fold_keys(table, where)
    for key in table:
        if key not in fields:
            raise InputError(f"{where}: unknown key '{key}'{suggestion(key, fields)}")
    for name, field in fields.items():
        if field.required and name not in table:
            raise InputError(f"{where}: '{name}' is missing")
    return {key: _checked(value, fields[key].type, f"{where}: {key}") for key, value in table.items()}


def _checked_choice(value: Any, choices: tuple[Any, ...], where: str) -> Any:
    for choice in choices:
        if str(choice).lower() == str(value).lower():
            return choice
    raise InputError(f"{where}: {value!r:.60} is not allowed{suggestion(str(value), map(str, choices))}")


def _checked_number(value: Any, kind: inspect.FloatType | inspect.IntType, where: str, unit: str) -> float:
    whole = isinstance(kind, inspect.IntType)
    wanted = ("a whole number" if whole else "a number") + (f" in {unit}, written without the unit" if unit else "")
    number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
    if not number or (whole and value != int(value)):
        hint = "; leave out the quotes" if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+", value) else ""
        raise InputError(f"{where}: expected {wanted}, got {value!r:.60}{hint}")
    low = kind.ge if kind.ge is not None else math.nextafter(kind.gt, math.inf) if kind.gt is not None else -math.inf
    high = kind.le if kind.le is not None else math.nextafter(kind.lt, -math.inf) if kind.lt is not None else math.inf
    if not low <= value <= high:
        hint = f" {unit}; is it in another unit?" if unit else ""
        raise InputError(f"{where}: {value:g} is outside {low:g} to {high:g}{hint}")
    return int(value) if whole else float(value)
