"""Wraps each declared function, so that a rerun gets its recorded results and never calls it."""

from __future__ import annotations

import sys
from _thread import get_ident

from replaytrace.runtime import _native
from replaytrace.runtime.capture.declared import dependencies, values
from replaytrace.runtime.core import journal, session
from replaytrace.runtime.core.unordered import declared_calls
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LAZY = 0x20 | 0x80 | 0x200  # the flags of a generator, a coroutine and an asynchronous generator
_COPIED = ("__module__", "__name__", "__qualname__", "__doc__")


class Declared:
    """One function that `--input-function MODULE:NAME` names."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.module, _, self.path = text.partition(":")
        self.wrapped = False

    def wrap_in(self, module: Any) -> bool:
        """Wrap the function if the module has defined it by now."""
        *owners, name = self.path.split(".")
        owner = module
        for part in owners:
            owner = getattr(owner, part, None)
        holders = owner.__mro__ if isinstance(owner, type) else (owner,)
        found = next((vars(holder)[name] for holder in holders if name in getattr(holder, "__dict__", ())), None)
        if found is None:
            return False
        self.wrapped = True
        if getattr(getattr(found, "__func__", found), "_declared_input", False) is True:
            return True
        kind = type(found) if isinstance(found, (staticmethod, classmethod)) else None
        function = found.__func__ if kind else found
        if getattr(getattr(function, "__code__", None), "co_flags", 0) & _LAZY:
            self.warn("is a generator or a coroutine; declare a plain function that returns all its results")
        elif isinstance(function, type) or not callable(function):
            self.warn("is not a function")
        else:
            wrapper = self._wrapper(function)
            try:
                setattr(owner, name, kind(wrapper) if kind else wrapper)
            except TypeError:
                self.warn("belongs to a native type; declare a function of yours that calls it")
        return True

    def warn(self, problem: str) -> None:
        """Tell the user why this function is not recorded as an input."""
        session.warn(f"--input-function {self.text} {problem}. It is not recorded as an input.")

    def _wrapper(self, function: Any) -> Any:
        def declared_input(*arguments: Any, **keywords: Any) -> Any:
            return _native.call_runtime(self._call, function, arguments, keywords)

        for attribute in _COPIED:
            if hasattr(function, attribute):
                setattr(declared_input, attribute, getattr(function, attribute))
        vars(declared_input).update(getattr(function, "__dict__", ()), __wrapped__=function, _declared_input=True)
        return declared_input

    def _call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if get_ident() in declared_calls:
            return function(*arguments, **keywords)
        objects: dict[str, object] = {}

        def by_type(value: object) -> str:
            objects[
                f"the {type(value).__qualname__} among its arguments" + f" (number {len(objects) + 1})" * bool(objects)
            ] = value
            return f"<{type(value).__qualname__}>"

        # In the key, an argument that is not data counts by its type. Its state is among the call's dependencies.
        asked = values.encode([list(arguments), dict(sorted(keywords.items()))], by_type)
        key = (self.text, *asked)
        unrecorded = []
        before = set(sys.modules)
        hashes = dependencies.survey(function, objects) if journal.diverged or not session.rerun else {}

        def perform() -> Any:
            expected = dependencies.as_in_reruns(hashes)
            declared_calls.add(get_ident())
            try:
                result = _native.blocking(function, *arguments, **keywords)
            finally:
                declared_calls.discard(get_ident())
                dependencies.note_changes(hashes, dependencies.survey(function, objects))
                _native.annotate("declared", (_native.input_count(), expected))
            imported = [name for name in sys.modules if name not in before]
            try:
                return values.encode(result), imported, None
            except values.Unrecordable as problem:
                unrecorded.append(result)
                return None, imported, str(problem)

        def change_since(entry: journal.Input) -> str | None:
            if entry.id in session.dependencies:
                return dependencies.first_change(session.dependencies[entry.id], hashes)
            file = getattr(getattr(function, "__code__", None), "co_filename", None)  # all that format 1 can tell
            return "its file was edited" if file in session.replaced_sources else None

        def hand_on(entry: journal.Input) -> None:
            """Log the parent's dependencies for this call, which a fork of this rerun needs."""
            if entry.id in session.dependencies:
                _native.annotate("declared", (_native.input_count(), session.dependencies[entry.id]))

        def simulate() -> Any:
            waiting = journal.unused(inputs.DECLARED, key)
            alike = [entry for entry in journal.recorded(inputs.DECLARED) if entry.key == key]
            for entry in (*reversed(waiting), *reversed(alike)):
                if not change_since(entry):
                    waiting[:] = [other for other in waiting if other is not entry]
                    hand_on(entry)
                    return entry.value()
            if journal.live:
                return perform()
            if alike:
                change = change_since(waiting[-1] if waiting else alike[-1])
                journal.inconclusive(f"a fork does not run the declared input {self.text}, and {change}")
            shown = ", ".join([*map(repr, asked[0]), *(f"{name}=..." for name in keywords)])
            journal.inconclusive(f"the recording has no result of {self.text}({shown:.200})")

        if upcoming := _upcoming_call():
            if journal.diverged and change_since(upcoming):
                journal.simulate_now()
            else:
                hand_on(upcoming)
        data, imported, problem = journal.intercept(inputs.DECLARED, key, perform, simulate)
        if problem:
            journal.unsupported(f"a {problem} returned by the declared input {self.text}")
            if not unrecorded:  # a live fork, which reached the recorded call
                return function(*arguments, **keywords)
            return unrecorded[0]
        _import_all(imported)
        for name in imported if session.replaced_sources and not journal.live else ():
            if getattr(sys.modules.get(name), "__file__", None) in session.replaced_sources:
                change = f"the module {name}, which it imports, was edited"
                journal.inconclusive(f"a fork does not run the declared input {self.text}, and {change}")
        # A copy even while recording, so that the program meets the same aliases in every run.
        return values.decode(data)


def _upcoming_call() -> journal.Input | None:
    """Return the recorded call that a replay comes to next. A fork passes over output that it no longer writes."""
    if (entry := journal.peek()) is None or entry.name == inputs.DECLARED:
        return entry
    return next((call for call in journal.recorded(inputs.DECLARED) if call.id > journal.position), None)


def _import_all(names: list[str]) -> None:
    """What the function imported, the program would find imported later."""
    for name in names:
        if name not in sys.modules:
            try:
                __import__(name)
            except Exception:  # it may not be installed here, and the program may never need it
                continue
