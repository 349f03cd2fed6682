"""Converts a Caffe model."""

import re
from pathlib import Path
from typing import Any

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _shapes(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    shapes = {}
    for value in values:
        if not (parts := re.fullmatch(r"(.+)=(\d+(?:[,x] ?\d+)*)", value)):
            raise click.BadParameter(f"expected a form like data=1,3,224,224, got {value!r}")
        shapes[parts[1]] = tuple(map(int, re.findall(r"\d+", parts[2])))
    return shapes


@click.command("convert")
@click.argument("prototxt", type=FILE)
@click.argument("caffemodel", type=FILE, required=False)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A folder for model.py and weights.pt, or a .caffemodel file for the weights alone.",
)
@click.option(
    "--phase", type=click.Choice(["test", "train"], False), default="test", show_default=True
)
@click.option(
    "--blob", "outputs", metavar="NAME", multiple=True, help="A blob to return. Repeat it for more."
)
@click.option("--until", metavar="LAYER", help="End the net after this layer.")
@click.option(
    "--finetune", is_flag=True, help="Start layers that CAFFEMODEL lacks from their fillers."
)
@click.option("--ignore", metavar="LAYER", multiple=True, help="A saved layer to leave out.")
@click.option("--matrix", type=FILE, help="M for a TripletMahaLoss layer, as a text file.")
@click.option(
    "--mean",
    metavar="FILE|B,G,R",
    help="A .binaryproto mean image, or mean values.",
)
@click.option(
    "--input-shape",
    "input_shapes",
    metavar="NAME=N,C,H,W",
    multiple=True,
    callback=_shapes,
    help="The shape of an input whose data layer declares none.",
)
@click.option(
    "--stage",
    "stages",
    metavar="NAME",
    multiple=True,
    help="A stage for include and exclude rules.",
)
@click.option("--level", type=int, help="The level for include and exclude rules.")
@click.option(
    "--python-path",
    type=click.Path(exists=True, file_okay=False),
    help="Import the net's own Python layers from this folder. That runs their code.",
)
@click.option("--force", is_flag=True, help="Replace files that exist and differ.")
def command(
    prototxt: Path, caffemodel: Path | None, output: Path, force: bool, **options: Any
) -> None:
    """Converts a Caffe model to PyTorch.

    Without CAFFEMODEL, the weights come from the fillers in PROTOTXT.
    """
    from reid_layers import caffe

    options["outputs"] = options["outputs"] or None
    net = caffe.load(prototxt, caffemodel, **options)
    if output.suffix == ".caffemodel":
        if output.exists() and not force:
            raise FileExistsError(f"{output} exists. --force replaces it")
        caffe.save_caffemodel(net, output)
        result = f"Wrote {output}."
    else:
        difference = caffe.convert(net, output, overwrite=force)
        result = f"Wrote model.py and weights.pt to {output}.\n"
        result += "Read back, they have the loaded net's layers, wiring and weights"
        if difference is None:
            result += ". They were not run, for want of a usable --input-shape."
        else:
            result += f", and its outputs on random inputs (relative difference {difference:.1g})."
    click.echo(f"{caffe.summary(net)}\n\n{result}")
    if caffemodel is None and net.state_dict():
        click.echo("No CAFFEMODEL was given, so the weights are untrained.", err=True)
    for steps in net.preprocessing.values():
        if isinstance(steps.mean, str):
            click.echo(f"The mean file {steps.mean!r} was not found; give it as --mean.", err=True)
