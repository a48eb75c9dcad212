"""The settings of the documentation site, which `make docs` builds."""

from fabolas_botorch import __version__

project, release = "fabolas-botorch", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", project, False
myst_heading_anchors = 3
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
default_role = "code"  # Docstrings put code between single backticks, as Markdown does.
