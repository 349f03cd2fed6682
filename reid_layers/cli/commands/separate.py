"""`reid-layers separate`"""

from datetime import datetime

import click


@click.command(short_help="Tell a site that a track is someone else.")
@click.argument("site", type=click.Path(exists=True, dir_okay=False))
@click.argument("camera")
@click.argument("track")
@click.option(
    "--at", type=click.DateTime(), help="A time within the track, if its number was used twice."
)
def command(site: str, camera: str, track: str, at: datetime | None) -> None:
    """Give a CAMERA's TRACK in a SITE a new number. Only `join` can undo that."""
    from reid_layers.matching import Site

    with Site(site) as opened:
        number = opened.separate((camera, track) if at is None else (camera, track, at))
    click.echo(f"It is now identity {number}")
