import sys

from ulpwatch.cli import main

sys.exit(main())
