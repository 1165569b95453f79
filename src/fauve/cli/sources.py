"""`fauve sources`."""

import math
from pathlib import Path
from typing import Any

import click

from fauve.cli.console import say
from fauve.cli.fitting import fitting_option
from fauve.cli.options import output_option, overwrite_option


def _ellipse(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """Parse WIDTH or MAJOR,MINOR,DEGREES."""
    if text is None or (option.name == "shape" and text.lower() == "beam"):
        return text and "beam"
    try:
        numbers = [float(part) for part in text.replace(",", " ").split()]
        major, minor, degrees = (*numbers, *numbers, 0) if len(numbers) == 1 else numbers
    except ValueError:
        raise click.BadParameter("give one width, or MAJOR,MINOR,DEGREES") from None
    return major, minor, math.radians(degrees)


@click.command()
@click.argument("image", type=click.Path())
@output_option("The catalogue: FITS, VOTable, Parquet, ECSV or CSV.")
@click.option(
    "--positions",
    type=click.Path(),
    help="Fit at the ra and dec, or x and y, of this table, and not at detected peaks.",
)
@click.option("--forced", is_flag=True, help="Hold sources at the given positions.")
@click.option(
    "--threshold", default=5.0, show_default=True, help="The significance of a detection, in sigma."
)
@click.option("--error", type=float, help="The noise in a pixel. [default: from the image]")
@click.option(
    "--beam",
    callback=_ellipse,
    metavar="FWHM",
    help="The beam in pixels, or MAJOR,MINOR,DEGREES from x towards y. [default: from the header]",
)
@click.option(
    "--beam-noise",
    type=click.Choice(["beam", "smoothed", "white"], case_sensitive=False),
    default="beam",
    show_default=True,
    help="The noise's autocorrelation is the beam, or the beam smoothed it, or it is uncorrelated.",
)
@click.option(
    "--shape",
    callback=_ellipse,
    metavar="SIGMA",
    help='Hold all shapes at this sigma in pixels, at MAJOR,MINOR,DEGREES, or at "beam".',
)
@click.option("--integrate", is_flag=True, help="Average over each pixel, for narrow sources.")
@click.option(
    "--box", type=int, help="The background's scale in pixels. [default: 64, or 15 beams]"
)
@click.option("--hdu", help="The number or name of the HDU. [default: the first image]")
@click.option("--plane", type=int, help="The plane of a cube, counted from 0.")
@fitting_option("threads")
@overwrite_option
def sources(image: str, output: Path | None, overwrite: bool, **settings: Any) -> None:
    """Find the sources in a FITS image, and fit each with a Gaussian."""

    from fauve.catalog import check_catalog
    from fauve.imaging.sources import fit_sources

    if output:
        check_catalog(output, overwrite=overwrite)
    result = fit_sources(image, **settings)
    click.echo(result)
    if output:
        result.write(output, overwrite=overwrite)
        say(f"Wrote {output}")
