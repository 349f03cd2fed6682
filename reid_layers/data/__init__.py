"""Data sets, samplers and embeddings files."""
