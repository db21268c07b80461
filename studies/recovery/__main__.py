"""Run the study as `python studies/recovery`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # Python put the package itself there, not its parent.
    from recovery.study import main

    sys.exit(main())
