"""One entry for each type of layer. Importing the files registers them."""

from reid_layers.caffe.table import elementwise, losses, python, reid, shapes, weighted, windows  # noqa: F401
from reid_layers.caffe.table.registry import TABLE, Recipe, register

__all__ = ["TABLE", "Recipe", "register"]
