"""Times reid_layers beside its peers: python tools/benchmark.py [SUITE ...]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from benchmarks.main import main

    main()
