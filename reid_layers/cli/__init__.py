"""The `reid-layers` command."""
