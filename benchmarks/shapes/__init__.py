"""Each public door on shapes and data that no target names. `suite_shapes` runs them."""
