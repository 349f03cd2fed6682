"""The long runs behind docs/results.md. Each module is a command: `python -m ... --help`."""
