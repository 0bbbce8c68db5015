"""Splits an input where its format allows a cut."""

import bz2
import codecs
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

type Encode = Callable[[str], bytes]

_COMPRESSIONS: dict[bytes, tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]] = {
    b"\x1f\x8b": (gzip.decompress, partial(gzip.compress, compresslevel=6, mtime=0)),
    b"BZh": (bz2.decompress, bz2.compress),
    b"\xfd7zXZ": (lzma.decompress, partial(lzma.compress, preset=0)),
}
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_DEEPEST = 100
_TAG = re.compile(r"<!--.*?-->|<!\[CDATA\[.*?]]>|<(/?)([\w:.-]+)[^<>]*>\s*", re.DOTALL)
_CLOSERS = ("</", "}", "]", ")")


def decodings(data: bytes) -> Iterator[tuple[str, Encode]]:
    """Yield the text that the data may stand for, with the way back. The last keeps every byte as it is."""
    for magic, (decompress, compress) in _COMPRESSIONS.items():
        with suppress(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError):
            for text, encode in decodings(decompress(data)) if data.startswith(magic) else ():
                yield text, partial(_compressed, compress, encode)
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            with suppress(UnicodeError):
                yield data[len(mark) :].decode(encoding), partial(_marked, mark, encoding)
    yield data.decode(errors="surrogateescape"), partial(str.encode, errors="surrogateescape")


def _compressed(compress: Callable[[bytes], bytes], encode: Encode, text: str) -> bytes:
    return compress(encode(text))


def _marked(mark: bytes, encoding: str, text: str) -> bytes:
    return mark + text.encode(encoding, "backslashreplace")


def lines(text: str) -> list[str]:
    """Split after each line break."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def words(text: str) -> list[str]:
    """Split into words and the single characters between them."""
    return re.findall(r"\w+|.", text, re.DOTALL)


def _delimiter(text: str) -> str:
    return max(",;\t|", key=text[:10_000].partition("\n")[0].count)


def rows(text: str) -> list[str]:
    """Split into CSV rows, each of which is one line or, with a line break inside quotes, several."""
    every, ends = lines(text), [0]
    reader = csv.reader(every, delimiter=_delimiter(text))
    with suppress(csv.Error):
        ends += (reader.line_num for _ in reader)
    return ["".join(every[start:end]) for start, end in pairwise([*ends, len(every)]) if end > start]


def columns(text: str) -> tuple[list[int], Callable[[list[int]], str]]:
    """Return the numbers of a CSV text's columns, and a function that gives the text with only some of them."""
    delimiter = _delimiter(text)
    cell = re.compile(rf'((?:"[^"]*")*[^{delimiter}]*)[{delimiter}]')
    table = [(cell.findall(body + delimiter), row[len(body) :]) for row in rows(text) for body in [row.rstrip("\r\n")]]

    def only(kept: list[int]) -> str:
        return "".join(delimiter.join(cells[at] for at in kept if at < len(cells)) + end for cells, end in table)

    return list(range(max((len(cells) for cells, _ in table), default=0))), only


@dataclass
class Block:
    """A stretch of text, such as an XML element, with the blocks inside it."""

    opening: str = ""
    inner: list["Block"] = field(default_factory=list)
    closing: str = ""

    def __str__(self) -> str:
        return "".join([self.opening, *map(str, self.inner), self.closing])


def nested(text: str) -> Block:
    """Split into XML's or HTML's elements, or else into blocks by indentation, as YAML and source code have them."""
    return _elements(text) if text.lstrip().startswith("<") else _indented(text)


def _elements(text: str) -> Block:
    root, position = Block(), 0
    level, opened = root.inner, list[tuple[str, int]]()  # the name of each open element, and its place in `level`
    for tag in _TAG.finditer(text):
        level += [Block(between)] if (between := text[position : tag.start()]) else []
        position, names = tag.end(), [name for name, _ in opened[-_DEEPEST:]]
        if tag[1] and tag[2] in names:
            # What was opened since and never closed, such as `<br>`, holds nothing.
            while (start := opened.pop())[0] != tag[2]:
                pass
            level[start[1]].inner, level[start[1]].closing = level[start[1] + 1 :], tag[0]
            del level[start[1] + 1 :]
            continue
        if tag[2] and not tag[1] and not tag[0].rstrip().endswith("/>"):
            opened.append((tag[2], len(level)))
        level.append(Block(tag[0]))
    root.closing = text[position:]
    return root


def _indented(text: str) -> Block:
    opened = [(-1, Block())]
    for line in lines(text):
        depth, ended = len(line) - len(line.lstrip()), None
        while line.strip() and opened[-1][0] >= depth:
            ended = opened.pop()
        if ended and ended[0] == depth and line.lstrip().startswith(_CLOSERS):
            ended[1].closing = line
            continue
        opened[-1][1].inner.append(block := Block(line))
        if line.strip():
            opened.append((depth, block))
    return opened[0][1]
