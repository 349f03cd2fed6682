"""Runs the common layers on the CPU in one native call, to csrc/cpu/run_network.cpp."""

from reid_layers.caffe.engine.segments import Engine

__all__ = ["Engine"]
