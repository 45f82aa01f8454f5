"""`python -m advyolo`."""

import sys

from advyolo.cli.main import main

sys.exit(main())
