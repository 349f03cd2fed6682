"""Converts a Caffe model: python tools/convert_caffe.py NET.prototxt NET.caffemodel -o DIR"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from reid_layers.cli.main import main

    main(["convert", *sys.argv[1:]], prog_name="reid-layers")
