"""Checks what users wrote against a msgspec schema, with errors that name the field."""

import math
import re
from collections import Counter
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from surefoot.errors import InputError, suggestion

Schema = TypeVar("Schema")


def quantity(unit: str, low: float, high: float) -> msgspec.Meta:
    """Annotates a number with its unit and plausible range. A value outside it is usually in another unit."""
    return msgspec.Meta(ge=low, le=high, extra={"unit": unit})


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
