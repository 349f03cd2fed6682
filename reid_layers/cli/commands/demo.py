"""`reid-layers demo`: the options. The work is in `cli/demo.py`."""

from pathlib import Path

import click


@click.command(short_help="Train on drawn people, and match others across five cameras.")
@click.option(
    "-o",
    "--out",
    default="demo.png",
    show_default=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The picture of who is who.",
)
@click.option("--steps", default=400, show_default=True, help="Training steps.")
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0, 2**32 - 1))
def command(out: Path, steps: int, seed: int) -> None:
    """Draw a camera network, train a tiny net on some of its people, and match the others."""
    from reid_layers.cli.demo import run

    for line in run(out, steps, seed):
        click.echo(line)
