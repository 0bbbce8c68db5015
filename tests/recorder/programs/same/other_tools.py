import cProfile
import sys


def work():
    total = 0
    for number in range(3):
        total += number
    return total


lines = []
print([sys.monitoring.get_tool(tool) for tool in (0, 1, 2, 5)])
sys.monitoring.use_tool_id(1, "coverage")
sys.monitoring.register_callback(1, sys.monitoring.events.LINE, lambda code, line: lines.append(line))
sys.monitoring.set_local_events(1, work.__code__, sys.monitoring.events.LINE)
work()
sys.monitoring.restart_events()
work()
sys.monitoring.set_local_events(1, work.__code__, 0)
print(lines)


def trace(frame, event, argument):
    print(frame.f_code.co_name, event, frame.f_lineno)
    return trace


sys.settrace(trace)
work()
sys.settrace(None)

with cProfile.Profile() as profile:
    work()
print([entry.callcount for entry in profile.getstats() if entry.code is work.__code__])
