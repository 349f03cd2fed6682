"""One module for each subcommand, which it holds as `command`.

`--help` imports them all, so they import torch and the library only inside functions.
"""
