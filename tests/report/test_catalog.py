import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import fauve
from tests import toys

IDS = ["<script>document.title='x'</script>", '"><img src=x>', "=1+1", "007", "5" * 19, "星$^$"]


def report(subject, folder):
    fauve.write_report(subject, folder / "page.html", overwrite=True)
    return (folder / "page.html").read_text("utf-8")


def sections(page):
    return re.findall("<h2>(.*)</h2>", page)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A catalogue and its page, whose spectra have since gone."""
    folder, rng = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    ids = [*IDS, *map(str, range(24))]
    spectra = toys.observe(rng, toys.star(toys.stars(rng, 30)), ids=ids)
    spectra.flux[: len(IDS)] += 0.05 * np.sin(np.arange(501) / 3)
    spectra.flux[0] += 0.02 * np.sin(np.arange(501) / 3)
    fauve.write_spectra(source := folder / "<b>&in.h5", spectra)
    fauve.fit_survey(toys.grid(), source, folder / "<i>.fits")
    source.unlink()
    fauve.write_report(folder / "<i>.fits", folder / "survey.html")
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return fauve.read_catalog(folder / "<i>.fits")


def test_a_report_needs_neither_the_inputs_nor_the_network(folder):
    page = (folder / "survey.html").read_text("utf-8")
    wanted = {"Kiel diagram", "Flags", "Stacked residuals", "Worst fits", "Typical fits"}
    assert wanted <= set(sections(page))
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert fauve.Flag.POOR_FIT.advice in page
    worst = re.search("Worst fits</h2>.*?<figcaption>(.*?)<", page, re.DOTALL)[1]
    assert html.unescape(worst).startswith(IDS[0]) and "poor fit (chi square" in worst


def test_a_browser_shows_users_names_as_text_and_every_picture(folder):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    # A page around the report measures it, since the report itself allows no script.
    (folder / "probe.html").write_text(
        """<meta charset="utf-8"><iframe src="survey.html" width="1100" onload="
        const page = this.contentDocument, pictures = [...page.images];
        document.body.textContent = [
            `pictures ${pictures.filter(p => p.naturalWidth > 500).length} of ${pictures.length}`,
            `foreign ${page.querySelectorAll('script, b, i').length}`,
            `overflow ${page.documentElement.scrollWidth > 1100}`,
            page.body.innerText].join(' ')"></iframe>"""
    )
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", (folder / "probe.html").as_uri()]
    shown = html.unescape(subprocess.run(command, capture_output=True, timeout=90).stdout.decode())
    n = (folder / "survey.html").read_text("utf-8").count("<figure")
    assert n > 12 and f"pictures {n} of {n} foreign 0 overflow false" in shown
    assert all(text in shown for text in (*IDS, "<b>&in.h5", "<i>.fits"))


def test_an_example_keeps_its_name_when_the_rows_have_been_sorted(result, tmp_path):
    first = {name: a[:1] for name, a in result.attachments.items() if name.startswith("example")}
    reordered = replace(result.select(np.arange(10)[::-1]), attachments=first)
    assert f"<figcaption>{IDS[0]}" in html.unescape(report(reordered, tmp_path))


def test_any_number_of_rows_and_of_flags_gets_a_page(result, tmp_path):
    assert sections(report(result.select(slice(0)), tmp_path)) == ["Flags", "How it was made"]
    assert "Kiel diagram" in sections(report(result.select(0), tmp_path))
    failed = result.select(slice(0)).spread(np.arange(0), 60)
    assert "too few pixels" in (page := report(failed, tmp_path)) and "<figure" not in page


def test_functions_and_gaussians_get_a_page(rng, tmp_path):
    x = np.arange(9.0)
    slopes = fauve.fit_model(lambda x, slope: slope * x, x, x + rng.normal(size=(25, 9)), [1])
    assert sections(report(slopes, tmp_path))[0] == "Parameters"
    page = report(fauve.fit_gaussians(rng.normal(size=(5, 9, 9)), 1.0), tmp_path)
    assert "y against x" in page and fauve.Flag.NOT_DETECTED.advice in page


def test_a_page_overwrites_nothing_unasked_and_never_a_catalogue(folder, result):
    with pytest.raises(fauve.FauveError, match="exists"):
        fauve.write_report(result, folder / "survey.html")
    with pytest.raises(fauve.FauveError, match=r"\.html"):
        fauve.write_report(result, folder / "<i>.fits", overwrite=True)
