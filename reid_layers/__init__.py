"""Person re-identification across a camera network, for PyTorch."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# ONNX Runtime reports its use to Microsoft, unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from reid_layers.evaluation import *  # noqa: F403
    from reid_layers.layers import *  # noqa: F403
    from reid_layers.matching import *  # noqa: F403
    from reid_layers.pictures import *  # noqa: F403

_EXPORTING = ("layers", "matching", "evaluation", "pictures")


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command line can answer without waiting for torch.
    if name == "__all__":
        return [item for part in _EXPORTING for item in import_module(f".{part}", __name__).__all__]
    if name.isidentifier() and not name.startswith("_"):
        if find_spec(f".{name}", __name__):
            return import_module(f".{name}", __name__)
        for part in _EXPORTING:
            module = import_module(f".{part}", __name__)
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__getattr__("__all__")})
