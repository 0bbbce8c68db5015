"""Run django-treebeard's tests on PostgreSQL, plain and recorded; stop the server; and replay them.

    unshare -n sh -c 'ip link set lo up; python benchmarks/django_suite.py SOURCE [PYTEST_ARGUMENT ...]'

SOURCE is the unpacked sdist. This environment needs Django, psycopg and pytest-django, and the machine PostgreSQL.
The exit code is 1 if the results differ when recorded, or the replay is not identical.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.services import started_postgres


def run(command, source, environment):
    """Return what a command printed, and the CPU seconds that it and its children took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=source, env=os.environ | environment, stdout=subprocess.PIPE, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout.strip(), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(source, *arguments):
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    tool, recording = str(Path(sys.executable).with_name("replaytrace")), Path(tempfile.mkdtemp(), "run")
    results = []
    with started_postgres() as server:
        settings = {"ENGINE": "psql", "USER_POSTGRES": "app", "PASSWORD": "secret", "HOST": "127.0.0.1"}
        environment = {f"DATABASE_{name}": value for name, value in settings.items()}
        environment |= {"DATABASE_PORT_POSTGRES": str(server.port), "DJANGO_SETTINGS_MODULE": "tests.settings"}
        for name, prefix in (("plain", []), ("recorded", [tool, "record", "-q", "-o", recording])):
            printed, seconds = run([*prefix, *tests], source, environment)
            results.append(printed.splitlines()[-1].partition(" in ")[0])
            print(f"{name}: {results[-1]}, {seconds:.1f} CPU s", flush=True)
    printed, seconds = run([tool, "replay", recording, "--json"], source, {})
    replay = json.loads(printed)
    verdict = "identical" if replay["identical"] else replay["first_divergence"]
    print(f"replay of {recording}: {verdict}, {replay['steps']:,} steps, {seconds:.1f} CPU s")
    return int(results[0] != results[1] or not replay["identical"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
