"""The manual as a site. From the checkout's root: sphinx-build -W -c docs . site"""

import shutil

from fauve import __version__ as release  # noqa: F401

project = "fauve"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/*.rst", "docs/pictures/*"]
myst_heading_anchors = 3
default_role = "literal"
napoleon_use_ivar = True
autodoc_member_order = "bysource"
autodoc_typehints = "none"
html_theme = "furo"
html_show_copyright = False

_CONTENTS = "\n```{toctree}\n:hidden:\n:glob:\n\ndocs/*\nCHANGELOG\nCONTRIBUTING\n```\n"


def setup(app):
    """Make the README the front page, with every other page beneath it."""

    def add_contents(_, page, source):
        source[0] += _CONTENTS * (page == root_doc)

    def add_index(_, error):
        if not error:
            shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")

    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
