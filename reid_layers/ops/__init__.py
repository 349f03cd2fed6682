"""The kernels as torch operators, one module for each."""
