import sys


def round_trip(ws, source, *flags, code=0):
    """Record the program, check that it replays as identical with the same output, and give both."""
    ws.write("app.py", source)
    recording = ws.new_path()
    recorded = ws.run("record", "-q", "-o", recording, *flags, sys.executable, "app.py", code=code)
    assert ws.run("replay", recording).stdout == recorded.stdout
    return recording, recorded.stdout
