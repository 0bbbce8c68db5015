"""Runs the script in argv[1] with the empty callback on the events that mark blocks, in that script's code only."""

import sys

from empty_callback import callback

TOOL = 4
BRANCHES = ["BRANCH_LEFT", "BRANCH_RIGHT"] if sys.version_info >= (3, 14) else ["BRANCH"]
EVENTS = [
    getattr(sys.monitoring.events, n) for n in ["PY_START", "PY_RETURN", "PY_YIELD", "PY_RESUME", "JUMP", *BRANCHES]
]


def watch(code):
    sys.monitoring.set_local_events(TOOL, code, sum(EVENTS))
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            watch(constant)


sys.monitoring.use_tool_id(TOOL, "empty callbacks")
for event in EVENTS:
    sys.monitoring.register_callback(TOOL, event, callback)
with open(sys.argv[1], "rb") as file:
    script = compile(file.read(), sys.argv[1], "exec")
watch(script)
exec(script, {"__name__": "__main__"})
