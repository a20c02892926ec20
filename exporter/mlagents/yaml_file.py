"""Reading YAML that someone else wrote, in bounded time and memory."""

from pathlib import Path
from typing import Any

import yaml

from simulator.errors import InputError
from simulator.files import PathLike

MAX_BYTES = 2**18
MAX_VALUES = 100_000


def read_yaml(path: PathLike) -> Any:
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"{path} is not a regular file")
    try:
        with Path(path).open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a trainer file")
    try:
        loader = yaml.SafeLoader(text)
        if (root := loader.get_single_node()) is None:
            return None
        if not _stays_small(root):
            raise InputError(f"{path} has more than {MAX_VALUES:,} values once its aliases are expanded")
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path} is not plain YAML{where}: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text, at position {error.position}: save it again as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply") from error
    except (ValueError, LookupError, AttributeError, OverflowError) as error:  # As from `!!int x` or 2024-13-01.
        raise InputError(f"{path} has a value that YAML cannot read: {str(error)[:80]}") from error


def _stays_small(root: yaml.Node) -> bool:
    """Count every use of an alias anew, which also catches one that contains itself."""
    waiting, count = [root], 1
    while waiting and count <= MAX_VALUES:
        node = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            pairs = isinstance(node, yaml.MappingNode)
            children = [part for pair in node.value for part in pair] if pairs else node.value
            waiting += children
            count += len(children)
    return count <= MAX_VALUES
