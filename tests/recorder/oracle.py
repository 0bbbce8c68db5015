"""usage: oracle.py SCRIPT OUTPUT NAME...

Runs a script under sys.settrace, and writes the line, function and variables of each line event as JSON.
"""

import json
import sys

script, output, *names = sys.argv[1:]
seen = []


def trace(frame, event, argument):
    if frame.f_code.co_filename != script:
        return None
    if event == "line":
        variables = frame.f_locals
        values = {name: repr(variables[name]) for name in names if name in variables}
        shared = {name: repr(frame.f_globals[name]) for name in names if name in frame.f_globals}
        seen.append((frame.f_lineno, frame.f_code.co_qualname, values, shared))
    return trace


with open(script, "rb") as source:
    code = compile(source.read(), script, "exec", dont_inherit=True)
sys.settrace(trace)
exec(code, {"__name__": "__main__"})
sys.settrace(None)
with open(output, "w") as file:
    json.dump(seen, file)
