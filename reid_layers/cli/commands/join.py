"""`reid-layers join`"""

import click


@click.command(short_help="Tell a site that some identities are one person.")
@click.argument("site", type=click.Path(exists=True, dir_okay=False))
@click.argument("identity", type=int)
@click.argument("others", nargs=-1, required=True, type=int)
def command(site: str, identity: int, others: tuple[int, ...]) -> None:
    """Make an IDENTITY and some OTHERS of a SITE one person, under the oldest of their numbers."""
    from reid_layers.matching import Site

    with Site(site) as opened:
        click.echo(f"They are now identity {opened.join(identity, *others)}")
