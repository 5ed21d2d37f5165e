"""What every layer uses: diagnostics, limits, targets, and reading and replacing files."""

import time

#: When loomc was imported. A source file that is newer may not be the one that Python has read.
IMPORTED_AT = time.time()
