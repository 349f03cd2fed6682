"""The folder to put on real Caffe's PYTHONPATH."""
