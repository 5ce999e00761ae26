"""Sphinx's settings. The source is the whole repository, so links work as they do on GitHub."""

import re
from pathlib import Path

from sklearn.datasets import load_diabetes

import penreg as pr

project = "penreg"
copyright = "The penreg developers"
release = pr.__version__

extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "benchmarks/README.md", "docs/**"]
exclude_patterns = [".*", "build", "docs/_templates"]
templates_path = [str(Path(__file__).parent / "_templates")]
html_theme = "furo"
html_title = f"penreg {release}"
html_copy_source = False
smartquotes_action = "D"  # Dashes only: quoted options, such as "auto", must survive being copied.

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4

default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"
napoleon_use_param = napoleon_use_rtype = napoleon_attr_annotations = False
napoleon_custom_sections = [("Attributes", "params_style")]
# Bootstrap and bootstrap would be one file where file names ignore case.
autosummary_filename_map = {
    f"penreg.{name}": f"penreg.{name}-class"
    for name in pr.__all__
    if name[0].isupper() and name.lower() in pr.__all__
}


def add_sidebar(app, name, source):
    """List the pages of the README's table, in its order."""
    if name == root_doc:
        rows = re.findall(r"^\| \[(.+?)\]\((docs/[\w-]+)\.md\) \|", source[0], re.MULTILINE)
        pages = [f"{title} <{page}>" for title, page in rows]
        pages += ["docs/explorer", "benchmarks/README", "CHANGELOG"]
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```"])


def save_explorer(app):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    explorer = pr.explorer(pr.Model(pr.Squared(), pr.L1()), X[["s1", "bmi"]], y)
    explorer.save(Path(app.outdir, "explorer.html"))


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("builder-inited", save_explorer)
