"""Write a manual page for `nbfilter`, and one for each command, into the folder that is named."""

import sys
from importlib.metadata import version

import click
from click_man.core import write_man_pages

from nbfilter.cli.main import nbfilter

context = click.Context(nbfilter)
loaded = [nbfilter.get_command(context, name) for name in nbfilter.list_commands(context)]
whole = click.Group("nbfilter", loaded, help=nbfilter.help, params=nbfilter.params)
write_man_pages("nbfilter", whole, version=version("nbfilter"), target_dir=sys.argv[1])
