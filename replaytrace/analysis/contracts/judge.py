"""Testing rules against every call in one process of a recording."""

from __future__ import annotations

import bisect
import reprlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from replaytrace.analysis.contracts.result import Tally, Violation
from replaytrace.analysis.contracts.rules import Rule, describe
from replaytrace.engine.copies import Copied, copy_calls, stand_in
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Call, Trace
from replaytrace.log.values import rebuild

SPECIAL = ("arguments", "result", "exception", "duration_ms", "earlier")
MAX_VIOLATIONS = 100


class Earlier:
    """A call that had returned before the one under test began. Its values are fetched on first use."""

    def __init__(self, call: Call, values: Callable[[], Copied]) -> None:
        self._call = call
        self._values = values

    @property
    def arguments(self) -> dict[str, Any]:
        return self._values().arguments

    @property
    def result(self) -> Any:
        return self._values().result

    def __repr__(self) -> str:
        return f"<{self._call.code.function} at step {self._call.call_id}>"


class Judge:
    """Tests contracts against the calls of one process."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._calls = cache(self._find_calls)
        self._returned = cache(self._find_returned)

    def test(self, rules: Sequence[tuple[Rule, Tally]]) -> None:
        """Test each rule on every call of its function, and count the results in the rule's tally."""
        wanted: dict[int, set[str]] = {}
        for rule, tally in rules:
            tally.seen = tally.seen or bool(self._calls(rule.function))
            for call in self._subjects(rule):
                names = self._argument_names(rule, call)
                if names or {"result", "exception"} & set(rule.parameters):
                    wanted.setdefault(call.call_id, set()).update(names)
        results = any({"result", "exception"} & set(rule.parameters) for rule, _ in rules)
        values = self._values(wanted, results)
        for rule, tally in rules:
            for call in self._subjects(rule):
                tally.calls += 1
                message = self._try(rule, call, values)
                if message is None:
                    continue
                tally.violated += 1
                if len(tally.violations) < MAX_VIOLATIONS:
                    code, trace = call.code, self.trace
                    place = call.call_id, code.function, code.file, code.first_line
                    tally.violations.append(Violation(rule.name, message, trace.folder, trace.process, *place))

    def _find_calls(self, function: str) -> list[Call]:
        names = {code.function for code in self.trace.codes}
        if not any(name == function or name.endswith(f".{function}") for name in names):
            return []
        return list(self.trace.calls(function=function))

    def _subjects(self, rule: Rule) -> Iterator[Call]:
        """A condition on the result is about calls that returned, one on the exception about calls that raised."""
        outcomes = {ok for name, ok in (("result", True), ("exception", False)) if name in rule.parameters}
        return (call for call in self._calls(rule.function) if not outcomes or call.ok in outcomes)

    def _argument_names(self, rule: Rule, call: Call) -> list[str]:
        names = [name for name in rule.parameters if name not in SPECIAL]
        for name in names:
            if name not in call.arguments:
                raise ReplaytraceError(
                    f"The contract {rule.name} asks for `{name}`, which is no argument of {call.code.function}. "
                    f"It can have: {', '.join([*call.arguments, *SPECIAL])}."
                )
        return list(call.arguments) if "arguments" in rule.parameters else names

    def _values(self, wanted: dict[int, set[str]], results: bool) -> Callable[[Call], Copied]:
        """Scalars come from the log. Whatever the log has cut, or holds only as last seen, comes from a replay."""

        def logged(call: Call) -> Copied:
            arguments = {name: rebuild(call.arguments[name]) for name in wanted.get(call.call_id, ())}
            if not results or call.result is None:
                return Copied(arguments)
            if call.ok:
                return Copied(arguments, rebuild(call.result))
            error = stand_in("exception", "builtins", call.result.type)
            error.args = rebuild(call.result).args
            return Copied(arguments, error)

        def is_whole(call: Call) -> bool:
            values = [call.arguments[name] for name in wanted[call.call_id]]
            values += [call.result] if results and call.result else []
            return all(not value.cut and value.type in _SCALARS for value in values)

        @cache
        def replayed() -> dict[int, Copied] | ReplaytraceError:
            try:
                return copy_calls(self.trace, wanted, results)
            except ReplaytraceError as error:
                return error

        def values(call: Call) -> Copied:
            if call.call_id not in wanted:
                return Copied({})
            if is_whole(call):
                return logged(call)
            copies = replayed()
            if not isinstance(copies, ReplaytraceError):
                return copies[call.call_id]
            try:
                return logged(call)
            except ValueError:
                raise ReplaytraceError(
                    f"The log holds only part of the values of {call.code.function}. {copies}"
                ) from None

        return values

    def _find_returned(self, function: str) -> tuple[list[int], list[Earlier]]:
        calls = sorted((call for call in self._calls(function) if call.ok), key=lambda call: call.last_step)
        values = self._values({call.call_id: set(call.arguments) for call in calls}, results=True)
        return [call.last_step for call in calls], [Earlier(call, lambda call=call: values(call)) for call in calls]  # type: ignore[misc]

    def _try(self, rule: Rule, call: Call, values: Callable[[Call], Copied]) -> str | None:
        """None if the call meets the condition, else what was wrong."""

        def earlier(function: str) -> list[Earlier]:
            ends, calls = self._returned(function)
            return calls[: bisect.bisect_left(ends, call.call_id)]

        copied = values(call)
        known = copied.arguments | {
            "arguments": copied.arguments,
            "result": copied.result if call.ok else None,
            "exception": None if call.ok else copied.result,
            "duration_ms": call.duration_ms,
            "earlier": earlier,
        }
        given = {name: known[name] for name in rule.parameters}
        try:
            answer = rule.condition(**given)
            if rule.only_asserts or answer:
                return None
            problem = ""
        except ReplaytraceError:
            raise
        except AssertionError as error:
            problem = f"{error}: " if str(error) else ""
        except Exception as error:
            problem = f"the condition raised {describe(error, rule.condition.__code__.co_filename)}: "
        shown = ", ".join(f"{name}={_SHORT.repr(value)}" for name, value in given.items() if name != "earlier")
        return problem + (shown or "called out of order" if "earlier" in given else shown or "called")


_SCALARS = ("NoneType", "bool", "int", "float", "str", "bytes")
_SHORT = reprlib.Repr(maxother=120, maxstring=80)
