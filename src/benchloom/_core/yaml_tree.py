"""Parses YAML 1.2 within stated limits. In that version `1e-4` is a number, and `no` is text."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from benchloom._core.errors import InputError

DEPTH = 50
VALUES = 200_000  # With aliases written out.
TOO_DEEP = f"it is nested over {DEPTH} levels deep. Flatten it."


def compose(text: str) -> Node | None:
    """Return the tree of the text's one document. An empty document, such as a closing `---` starts, is ignored."""
    if sum(map(text.count, (",", ": ", "- "))) > VALUES:  # Parsing so many would take a minute.
        raise InputError(f"it has over {VALUES:,} values. Use fewer.")
    with _worded_errors(text):
        trees = [tree for tree in YAML(typ="safe", pure=True).compose_all(text) if not _is_absent(tree)]
    if trees[1:]:
        raise InputError(
            f"line {_line(trees[1])} starts a second document. Remove the --- above it, or split the file."
        )
    for node in _walk(trees):
        if isinstance(node, MappingNode) and node.flow_style:
            _check_colons(node, text)
    return trees[0] if trees else None


def construct(tree: Node | None) -> Any:
    with _worded_errors(""):
        return tree and YAML(typ="safe", pure=True).constructor.construct_document(tree)


@contextmanager
def _worded_errors(text: str) -> Iterator[None]:
    try:
        yield
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1} is " if error.problem_mark else ""
        problem = str(error.problem).partition(" with value ")[0]  # A duplicate key's values may be secrets.
        raise InputError(f"{line}not valid YAML: {problem:.200}. Check its indentation and quotes.") from None
    except ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        remedy = "Remove it, and save the file as UTF-8"
        raise InputError(f"line {number} is not valid YAML: it has U+{error.character:04X}. {remedy}.") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except (YAMLError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError) as error:
        # ruamel asserts that the version is one that it knows.
        if isinstance(error, AssertionError) and (start := text.find("%YAML")) >= 0:
            number = text.count("\n", 0, start) + 1
            raise InputError(f"line {number} asks for an unknown version of YAML. Write %YAML 1.2.") from None
        raise InputError(f"not valid YAML: {' '.join(str(error).split()):.200}.") from None


def _walk(level: list[Node]) -> Iterator[Node]:
    """Go level by level and count, because a few aliases can stand for billions of values, or for themselves."""
    count = 0
    for _ in range(DEPTH + 1):
        if (count := count + sum(len(node.value) for node in level if isinstance(node, CollectionNode))) > VALUES:
            raise InputError(f"with its aliases written out, it has over {VALUES:,} values. Use fewer.")
        yield from level
        if not (level := [child for node in level for child in _children(node)]):
            return
    raise InputError(TOO_DEEP)


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [each for pair in node.value for each in pair]
    return node.value if isinstance(node, SequenceNode) else []


def _check_colons(mapping: MappingNode, text: str) -> None:
    """YAML reads `{length:64}` as one key with no value, and `{note: a, b}` as two keys. Nobody means that."""
    for key, value in mapping.value:
        if _is_absent(value) and ":" not in text[key.end_mark.index : value.end_mark.index]:
            raise InputError(
                f"line {_line(key)}: {key.value!r:.80} is a key with no value. "
                "Write {key: value} with a space after the colon. Put quotes around a text that has commas or braces."
            )


def _is_absent(node: Node) -> bool:
    return bool(node.value == "" and node.tag == "tag:yaml.org,2002:null")


def _line(node: Node) -> int:
    return int(node.start_mark.line + 1)
