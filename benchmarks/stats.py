"""Times `replaytrace stats` over many recordings of a test suite, before and after they are indexed."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from replaytrace.log.meta import read_meta, write_meta

SUITE = """
import random, pytest
@pytest.mark.parametrize("n", range(200))
def test_price(n):
    assert n % 50 or random.random() < 0.8
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=1000)
    parser.add_argument("--page", help="also write the web page here")
    options = parser.parse_args()
    command = [sys.executable, "-m", "replaytrace"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "test_shop.py").write_text(SUITE)
        for number in range(10):
            subprocess.run([*command, "record", "-o", f"run{number}", "pytest", "-q"], cwd=scratch, capture_output=True)
        for number in range(options.recordings):
            copy = shutil.copytree(f"{scratch}/run{hash((number, 1)) % 10}", f"{scratch}/.replaytrace/{number}")
            write_meta(copy, {**read_meta(copy), "created": time.time() - 2400 * number})
        for label in ("first run", "indexed"):
            began = time.monotonic()
            subprocess.run([*command, "stats", scratch], check=True, stdout=subprocess.DEVNULL)
            print(f"{options.recordings:,} recordings of 200 tests, {label}: {time.monotonic() - began:.1f} s")
        if options.page:
            subprocess.run([*command, "stats", scratch, "-o", options.page, "--force"], check=True)


if __name__ == "__main__":
    main()
