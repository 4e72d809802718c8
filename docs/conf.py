"""Build the manual with: sphinx-build -W docs build/manual"""

from click.testing import CliRunner

from whatwhere import __version__ as release  # noqa: F401
from whatwhere.cli import app
from whatwhere.cli.commands import COMMANDS

project = "whatwhere"
copyright = "The whatwhere contributors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"


def add_each_commands_help(_sphinx, page, source):
    if page != "commands":
        return
    for name in COMMANDS:
        text = CliRunner().invoke(app, [name, "--help"], prog_name=project).output
        source[0] += f"\n## {name}\n\n```text\n{text}```\n"


def setup(sphinx):
    sphinx.connect("source-read", add_each_commands_help)
