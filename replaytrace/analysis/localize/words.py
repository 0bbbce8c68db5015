"""Compares the words of a failure with those of the code. People name a test after what it tests."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterable

from replaytrace.analysis.why.syntax import Statement

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ESCAPE = re.compile(r"\\[A-Za-z]")
_FILLER = frozenset(
    ("test", "self", "cls", "the", "with", "and", "not", "for", "case", "asser", "is", "in", "to", "of")
)
_STEM = 5


def words_in(text: str) -> frozenset[str]:
    """Split names and text into words, each cut to a stem so that `escape` matches `escaping`."""
    found = (word.lower() for word in _WORD.findall(_ESCAPE.sub(" ", text)) if len(word) > 1)
    return frozenset((word.removesuffix("s") if len(word) > 3 else word)[:_STEM] for word in found) - _FILLER


def strings_in(nodes: Iterable[ast.AST]) -> list[str]:
    """Return the string literals among some syntax nodes."""
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def words_of(statement: Statement) -> frozenset[str]:
    """Return the words in a statement's names and strings."""
    nodes = list(statement.walk())
    names = (getattr(node, "id", None) or getattr(node, "attr", None) or "" for node in nodes)
    return words_in(" ".join([*names, *strings_in(nodes)]))


def similarities[K](query: frozenset[str], documents: dict[K, frozenset[str]]) -> dict[K, float]:
    """Score each document from 0 to 1 by the words that it shares with the query. Rare words count most."""
    frequency = Counter(word for document in documents.values() for word in document & query)
    weight = {word: math.log((len(documents) + 1) / times) for word, times in frequency.items()}
    scores = {key: sum(weight[word] for word in document & query) for key, document in documents.items()}
    best = max([math.log(len(documents) + 1), *scores.values()])
    return {key: score / best for key, score in scores.items()}
