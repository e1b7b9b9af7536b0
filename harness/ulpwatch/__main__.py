"""`python -m ulpwatch`, which has the commands that need no server."""

import sys

from ulpwatch.cli import main

sys.exit(main())
