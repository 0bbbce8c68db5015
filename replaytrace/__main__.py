"""`python -m replaytrace` runs the command line."""

import sys

from replaytrace.cli.main import main

sys.exit(main())
