import sys

from replaytrace.cli.main import main

sys.exit(main())
