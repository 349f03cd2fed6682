"""`reid-layers forget`"""

from datetime import datetime

import click


@click.command(short_help="Erase people, or all before a date, from a site.")
@click.argument("site", type=click.Path(exists=True, dir_okay=False))
@click.argument("identities", nargs=-1, type=int)
@click.option("--before", type=click.DateTime(), help="Only the tracks that ended before this.")
def command(site: str, identities: tuple[int, ...], before: datetime | None) -> None:
    """Erase the tracks of some IDENTITIES, or of everyone before a date, from a SITE's file.

    This cannot be undone. Their numbers are never given out again.
    """
    if not identities and before is None:
        raise click.UsageError("give some identities, --before, or both")
    from reid_layers.core.words import counted
    from reid_layers.matching import Site

    with Site(site) as opened:
        erased = opened.forget(identities or None, before=before)
    click.echo(f"Erased {counted(erased, 'tracks')}")
