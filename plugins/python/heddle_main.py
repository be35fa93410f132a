"""The module that componentize-py is given. It runs once, at build time, and its memory is kept."""

from heddle._build import load_plugin
from heddle._exports import Catalog, Committer, Initializer, Processor, Streaming

__all__ = ["Catalog", "Committer", "Initializer", "Processor", "Streaming"]

load_plugin()
