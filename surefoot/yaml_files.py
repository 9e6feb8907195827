"""Reads other projects' YAML as plain data, within limits. It is apart from `files` as YAML is slow to import."""

from pathlib import Path
from typing import Any

import yaml

from surefoot import files, validation
from surefoot.errors import InputError

MAX_VALUES = 200_000  # with aliases expanded


def read_yaml(path: Path, loader: type[yaml.CBaseLoader | yaml.CSafeLoader]) -> dict[str, Any]:
    """The file's one mapping, with every key folded by `validation.fold`."""
    text = files.read_text(path)
    try:
        _check_events(text, path)
        reader = loader(text)
        root = reader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}: expected YAML with `key: value` lines")
        _fold_keys(root, path)
        return reader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        place = files.quote_line(text, error.problem_mark.line + 1) if error.problem_mark else ""
        raise InputError(f"{path}: not plain YAML: {error.problem}{place}") from None
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not plain YAML: {' '.join(str(error).split()):.200}") from None


def _check_events(text: str, path: Path) -> None:
    """Before any tree is built, since libyaml builds one by recursion."""
    depth = count = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        count += isinstance(event, yaml.NodeEvent)
        _check_size(count, depth, path)


def _fold_keys(root: yaml.Node, path: Path) -> None:
    """Also refuses aliases that blow up, and a repeated key, which would silently replace the first."""
    waiting, count = [(root, 1)], 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                key.value = validation.fold(key.value)
                if key.value in seen:
                    raise InputError(f"{path}: line {key.start_mark.line + 1}: '{key.value}' is given twice")
                seen.add(key.value)
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(part, depth + 1) for part in node.value]
        else:
            continue
        _check_size(count + len(waiting), depth, path)


def _check_size(values: int, depth: int, path: Path) -> None:
    files.check_depth(depth, path)
    if values > MAX_VALUES:
        raise InputError(f"{path}: has more than the limit of {MAX_VALUES:,} values, with its aliases expanded")
