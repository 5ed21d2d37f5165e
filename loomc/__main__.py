"""`python -m loomc` is the `loomc` command."""

import sys

from loomc.cli.main import main

sys.exit(main())
