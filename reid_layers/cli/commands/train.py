"""`reid-layers train`"""

import dataclasses
import re
from typing import Any

import click

from reid_layers.cli.footage_options import footage_options
from reid_layers.cli.image_options import running_options
from reid_layers.cli.source_options import source_options
from reid_layers.training.settings import Settings, kind_of


class Numbers(click.ParamType):
    name = "numbers"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        try:
            return tuple(map(int, re.split(r"\s*[,xX]\s*|\s+", value.strip())))
        except ValueError:
            self.fail(f"{value!r} is not whole numbers such as 128x64 or 1,2,3", param, ctx)


def setting_options(function: Any) -> Any:
    for field in reversed(dataclasses.fields(Settings)):
        kind, flag = kind_of(field), field.name.replace("_", "-")
        if isinstance(kind, tuple):
            kind = click.Choice(kind)
        function = click.option(
            f"--{flag}/--no-{flag}" if kind is bool else f"--{flag}",
            type=Numbers() if kind is tuple else kind,
            default=field.default,
            show_default=True,
            help=field.metadata["about"],
        )(function)
    return function


@click.command()
@click.argument("images", type=click.Path(exists=True))
@click.option("-o", "--out", required=True, type=click.Path(), help="The run's folder.")
@source_options()
@footage_options
@setting_options
@click.option(
    "--checkpoint-seconds", default=120.0, show_default=True, help="The time between checkpoints."
)
@click.option("--tensorboard", is_flag=True, help="Log for TensorBoard as well as to log.csv.")
@running_options
def command(images: str, out: str, **options: Any) -> None:
    """Train a model on images or footage, with labels or without.

    IMAGES is a public data set (its train part, unless --part says otherwise), a CSV list, a folder
    of camera/track/images, or footage. Where nobody is labelled, it trains on the identities that
    matching finds. The same command resumes an interrupted run.
    """
    from reid_layers.core import native
    from reid_layers.jobs.training import train_on

    # Only a command may decide this, as it holds for the whole process.
    native.HOST.keep_freed_memory(bytes=2**31 - 1)
    train_on(images, out, say=click.echo, **options)
