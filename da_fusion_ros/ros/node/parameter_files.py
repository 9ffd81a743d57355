"""Reads parameter files without ROS, and rejects one whose settings ROS would ignore without a message."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from da_fusion_ros.errors import InputError
from da_fusion_ros.ros.settings import PARAMETER_NAMES, NodeSettings
from da_fusion_ros.settings import Setting

FILE_OPTION = "--params-file"
PARAMETERS_KEY = "ros__parameters"
ANY_NODE_PATTERN = "/**"
WILDCARD_EXPRESSIONS = {"*": r"/\w+", "**": r"(/\w+)*"}
BOOLEAN_VALUES = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)
MIN_MISSPELLING_SIMILARITY = 0.85


class _TextLoader(yaml.BaseLoader):
    """Keeps scalars as strings, except that a value that is left out is None, unlike a quoted empty string."""

    def construct_scalar(self, node: Any) -> Any:
        return node.value if node.value or node.style else None


class _Section(NamedTuple):
    node_pattern: str
    """An absolute node name, in which `*` stands for one token and `**` for any number."""
    values: dict[str, Any]
    """By parameter name. Scalars are strings."""

    @property
    def is_for_segmenter(self) -> bool:
        """Whether most of its names are the segmenter's parameters, or misspellings of them."""
        known_names = [name for name in self.values if _find_intended_name(name)]
        return 2 * len(known_names) > len(self.values)

    def matches_node(self, node_name: str) -> bool:
        tokens = self.node_pattern.split("/")[1:]
        expression = "".join(WILDCARD_EXPRESSIONS.get(token, f"/{re.escape(token)}") for token in tokens)
        return re.fullmatch(expression, node_name) is not None


def check_parameter_files(ros_args: Sequence[str], node_name: str) -> None:
    """Raise `InputError` if a file in `ros_args` is for another node than `node_name`, or misspells a parameter."""
    for option, path in pairwise(ros_args):
        if option == FILE_OPTION:
            _read_matching_sections(path, node_name)


def read_parameter_file(path: Path, node_name: str) -> dict[str, Any]:
    """Return the settings that the file gives the node `node_name`. A later section overrides an earlier one."""
    texts: dict[str, Any] = {}
    for section in _read_matching_sections(str(path), node_name):
        texts |= section.values
    settings = [setting for setting in NodeSettings.get_declarations() if setting.name in texts]
    if not settings:
        raise InputError(f"the parameter file {path} has no setting of {node_name} under {PARAMETERS_KEY}")
    try:
        return {setting.name: _parse_value(setting, texts[setting.name]) for setting in settings}
    except InputError as error:
        raise InputError(f"the parameter file {path}: {error}") from error


def _parse_value(setting: Setting, text: Any) -> Any:
    """Convert a scalar by the setting's type. PyYAML's own rules differ from those of ROS, as for 1e-3."""
    value = text
    if isinstance(text, str):
        if isinstance(setting.default, bool):
            value = BOOLEAN_VALUES.get(text.lower(), text)
        else:
            with suppress(ValueError):
                value = type(setting.default)(text)
    return setting.validate(value)


def _read_matching_sections(path: str, node_name: str) -> list[_Section]:
    try:
        document = yaml.load(Path(path).read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"the parameter file {path} is not valid YAML: {' '.join(str(error).split())}") from None
    sections = list(_iter_sections(document))
    _check_node_patterns(path, sections, node_name)
    matching = [section for section in sections if section.matches_node(node_name)]
    for section in matching:
        if section.is_for_segmenter:
            _check_spelling(path, section)
    return matching


def _iter_sections(document: Any, node_pattern: str = "") -> Iterator[_Section]:
    """A node's name may be one key, or nested keys for its namespaces."""
    if not isinstance(document, dict):
        return
    for key, value in document.items():
        if key == PARAMETERS_KEY:
            yield _Section(node_pattern, value if isinstance(value, dict) else {})
        else:
            yield from _iter_sections(value, f"{node_pattern}/{key.strip('/')}")


def _check_node_patterns(path: str, sections: list[_Section], node_name: str) -> None:
    """A file may be shared with other nodes, also with segmenters in other namespaces."""
    matching = [section for section in sections if section.matches_node(node_name)]
    if any(section.node_pattern != ANY_NODE_PATTERN for section in matching):
        return
    ignored = [section for section in sections if section not in matching]
    if matching:
        ignored = [section for section in ignored if section.is_for_segmenter]
    if any(section.is_for_segmenter for section in matching):
        ignored = [section for section in ignored if not _has_other_namespace(section.node_pattern, node_name)]
    if ignored:
        patterns = ", ".join(section.node_pattern for section in ignored)
        raise InputError(
            f"the parameter file {path} is for {patterns}, but this node is {node_name}, so its settings would be "
            f"ignored; put them under {node_name} or {ANY_NODE_PATTERN}"
        )


def _has_other_namespace(node_pattern: str, node_name: str) -> bool:
    """Whether the pattern has the node's own name, in a namespace other than the root."""
    namespace, _, name = node_pattern.rpartition("/")
    return bool(namespace) and name == node_name.rpartition("/")[2]


def _check_spelling(path: str, section: _Section) -> None:
    for name in section.values:
        intended_name = _find_intended_name(name)
        if intended_name not in (None, name):
            raise InputError(f"the parameter file {path} sets {name}, which is no parameter; use {intended_name}")


def _find_intended_name(name: str) -> str | None:
    similar_names = get_close_matches(name, PARAMETER_NAMES, n=1, cutoff=MIN_MISSPELLING_SIMILARITY)
    return similar_names[0] if similar_names else None
