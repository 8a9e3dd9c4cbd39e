"""Sphinx configuration. `make docs` builds the site into build/docs."""

import kdask

project = "kdask"
release = kdask.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
# Each documented object needs a docstring whose sections are valid, whose parameters match its
# signature, and which has an example. A violation is a warning, and warnings fail the build.
numpydoc_validation_checks = {"GL06", "GL07", "GL08", "PR01", "PR02", "PR03", "EX01"}
# Users never construct a result, so its fields are documented as attributes, not as parameters.
numpydoc_validation_exclude = {r"\.Recommendation$"}
