import click
import pytest
from click.testing import CliRunner

from fauve.cli.reading import reading_options
from fauve.formats import ReadOptions


@click.command()
@reading_options
def command(reading):
    return reading


def parse(line):
    return CliRunner().invoke(command, line, standalone_mode=False)


def test_only_the_options_that_were_given_are_passed_on():
    assert parse("").return_value == {}
    assert parse("--mask-bits 0 --barycentric 0").return_value == {"mask_bits": 0, "barycentric": 0}


def test_the_options_mean_what_they_do_in_python():
    line = "--medium AIR --fwhm 2 --unit nm --mask-bits 0x11 --correlation 0.3,0.1 "
    line += "--column flux=2 --column ivar=W --carry a,b --carry c"
    expected = {"medium": "air", "fwhm": 2, "unit": "nm", "mask_bits": 17, "carry": list("abc")}
    expected |= {"correlation": [0.3, 0.1], "columns": {"flux": 2, "ivar": "w"}}
    assert ReadOptions(**parse(line).return_value) == ReadOptions(**expected)


@pytest.mark.parametrize("line", ["--mask-bits all", "--column flux", "--correlation high"])
def test_a_malformed_value_is_shown_the_right_form(line):
    assert "give" in str(parse(line).exception)
