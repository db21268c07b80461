"""Run the study as `python studies/calibration`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # Python put the package itself there, not its parent.
    from calibration.study import main

    sys.exit(main())
