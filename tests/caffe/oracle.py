"""Talks to real Caffe, which runs in a Python of its own."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from reid_layers import caffe

VARIABLE = "REID_LAYERS_CAFFE_PYTHON"


class RealCaffe:
    def __init__(self) -> None:
        self.python = os.environ.get(VARIABLE, "")
        self.process: Any = None

    def ask(self, task: str, folder: object, **job: object) -> float:
        # Caffe aborts on anything that it dislikes, so it may need starting again.
        if self.process is None:
            self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
            settings = {"GLOG_minloglevel": "2", "PYTHONPATH": str(caffe.PYTHON_LAYERS)}
            self.process = subprocess.Popen(
                [self.python, "-B", Path(__file__).with_name("real_caffe.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                text=True,
                env=os.environ | settings,
            )
        request = json.dumps({"task": task, "folder": folder, **job}, default=str)
        print(request, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            self.log.seek(0)
            problem = self.log.read()
            self.close()
            raise RuntimeError(f"Caffe stopped: {problem[-1500:]}")
        if "error" in (answer := json.loads(line)):
            raise RuntimeError(answer["error"])
        return answer["value"]

    def close(self) -> None:
        if self.process:
            self.process.communicate()
            self.log.close()
        self.process = None
