"""Describing the places where two runs went different ways."""

from __future__ import annotations

from replaytrace.analysis.diff.align import Gap, Lane
from replaytrace.analysis.diff.groups import Group, Groups
from replaytrace.analysis.diff.keys import Vocabulary
from replaytrace.analysis.diff.result import Divergence, Side
from replaytrace.log.model import BRANCHES, ITERATES, Block
from replaytrace.log.text import count
from replaytrace.log.trace import Trace

_LOOKED_AT = 200


def collect(vocabulary: Vocabulary, a: Lane, b: Lane, gaps: list[Gap], known: Groups) -> Groups:
    """A place that is `known` from an earlier step is not described again."""
    groups = Groups()
    if not gaps:
        return groups
    blocks, steps = a.last_block.data, (a.step.data, b.step.data)
    trace = vocabulary.traces[0]
    recut = [vocabulary.cut_differently(0, code) for code in trace.codes]
    for gap in gaps:
        if gap.a and gap.b:
            block = trace.blocks[blocks[gap.a - 1]]
            if recut[block.code.id] and _same_lines(vocabulary, a, b, gap):
                continue
            if not recut[block.code.id] and a.end[gap.a - 1] != b.end[gap.b - 1]:
                gap = _from_the_raise(a, b, gap)
                block = trace.blocks[blocks[gap.a - 1]]
            key: tuple[object, ...] = ("branch", block.code.id, block.last_line)
        else:
            key = ("branch", *(lane.function[0] if lane.size else -1 for lane in (a, b)))
        if key not in groups:
            first = known[key].first if key in known else None
            earlier = first is not None and gap.a and first.a.step <= steps[0][gap.a - 1]
            groups[key] = Group(first if earlier else _describe(vocabulary, a, b, gap))
        group = groups[key]
        group.add(1, [(steps[0][gap.a - 1], steps[1][gap.b - 1])] if gap.a and gap.b else [])
    return groups


def _from_the_raise(a: Lane, b: Lane, gap: Gap) -> Gap:
    """An exception passes through callers whose steps begin as those of a return would. It parts the runs earlier."""
    i, j = gap.a - 1, gap.b - 1
    while i and j and a.rank[i - 1] > a.rank[i] and a.signature[i - 1] == b.signature[j - 1]:
        if a.end[i - 1] == b.end[j - 1]:
            break
        i, j = i - 1, j - 1
    return gap._replace(a=i + 1, b=j + 1)


def _same_lines(vocabulary: Vocabulary, a: Lane, b: Lane, gap: Gap) -> bool:
    """Blocks that are cut in other places may still run the same lines."""
    paths = []
    for side, (lane, start, stop) in enumerate(((a, gap.a, gap.a_rejoins), (b, gap.b, gap.b_rejoins))):
        if stop - start > _LOOKED_AT:
            return False
        blocks = [vocabulary.traces[side].blocks[block] for block in lane.block[start - 1 : stop].tolist()]
        paths.append([vocabulary.line(side, block.code.file, line) for block in blocks for _, line in block.hits])
    return paths[0] == paths[1]


def _describe(vocabulary: Vocabulary, a: Lane, b: Lane, gap: Gap) -> Divergence:
    sides = []
    blocks: list[Block] = []
    for trace, lane, start, stop in zip(vocabulary.traces, (a, b), gap[:2], gap[2:], strict=True):
        if not lane.size:
            sides.append(Side(0, "", 0, "no such thread" if trace.steps else "no steps"))
            continue
        block = trace.blocks[lane.last_block[max(start - 1, 0)]]
        line = block.last_line if start else block.line
        sides.append(Side(int(lane.step[max(start - 1, 0)]), block.code.file, line, _path(trace, lane, start, stop)))
        blocks.append(block)
    place = sides[0] if sides[0].file else sides[1]
    file, line = place.file, place.line
    # A branch that a patch put in is on the second side only.
    tests = [bool(block.flags & (BRANCHES | ITERATES)) for block in blocks]
    added = gap.a and gap.b and tests == [False, True] and vocabulary.cut_differently(0, blocks[0].code)
    if added or [side.value.startswith("raised") for side in sides] == [False, True]:
        file, line = sides[1].file, sides[1].line
    together = gap.a_rejoins < a.size and gap.b_rejoins < b.size
    rejoins = (int(a.step[gap.a_rejoins]), int(b.step[gap.b_rejoins])) if together else None
    return Divergence("branch", file, line, blocks[0].code.function, "", sides[0], sides[1], rejoins=rejoins)


def _path(trace: Trace, lane: Lane, start: int, stop: int) -> str:
    """What one side did on its own, in a few words."""
    if start >= lane.size:
        return _leaving(trace, lane, start, "ended")
    block = trace.blocks[lane.block[start]]
    extra = f" ({count(stop - start, 'step')})" if stop - start > 2 else ""
    if start and lane.rank[start] < lane.rank[start - 1] and lane.call[start] != lane.call[start - 1]:
        return _leaving(trace, lane, start, "returned")
    if lane.rank[start] % 2:
        return f"called {block.code.function}{extra}"
    if raised := _leaving(trace, lane, start, ""):
        return f"{raised}, and went to line {block.line}"
    if block.hits:
        return f"went to line {block.hits[0][1]}{extra}"
    leaves = start + 1 == lane.size or lane.depth[start + 1] < lane.depth[start]
    # A failing assertion runs on without a new line, and in pytest's form for several steps.
    last = start
    while last + 1 < stop and lane.call[last + 1] == lane.call[start] and not trace.blocks[lane.block[last + 1]].hits:
        last += 1
    return _leaving(trace, lane, last + 1, "returned" if leaves else f"stayed on line {block.line}{extra}")


def _leaving(trace: Trace, lane: Lane, start: int, otherwise: str) -> str:
    step = int(lane.step[start - 1]) if start else 0
    raised = next(trace.exceptions(step, step + 1), None) if start else None
    return f"raised {raised.type}" if raised else otherwise
