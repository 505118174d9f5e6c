"""The docs site. Its source directory is the repository root, so links match those on disk."""

import re

from stride_anova import __version__

project, release, root_doc = "stride-anova", __version__, "docs/index"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["*.md", "docs/**", "results/published/**.md"]
exclude_patterns = [".*", "site", "src", "tests"]
html_theme, html_copy_source = "furo", False
myst_heading_anchors = 3
default_role = "literal"
strip_signature_backslash = True  # keeps the trailing underscore of fitted attributes
napoleon_google_docstring, napoleon_use_ivar, napoleon_use_rtype = False, True, False
autodoc_typehints, autodoc_member_order = "none", "groupwise"
autodoc_default_options = {"members": True, "inherited-members": True}


def add_table_heading(app, page_name, source):
    """Published tables start with a bold title, and are in no table of contents."""
    if page_name.startswith("results/"):
        source[0] = "---\norphan: true\n---\n" + re.sub(r"^\*\*(.*)\*\*", r"# \1", source[0])


def skip_internal_member(app, kind, name, member, is_skipped, options):
    """Skip members that are marked as internal, and those that scikit-learn documents."""
    is_inherited = (getattr(member, "__module__", None) or "").startswith("sklearn")
    return (
        (member.__doc__ or "").startswith("Internal:") or is_inherited or "_request" in name or None
    )


def setup(app):
    app.connect("source-read", add_table_heading)
    app.connect("autodoc-skip-member", skip_internal_member)
