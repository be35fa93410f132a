"""Imports the plugin while it is built. What is in memory then is all that it will ever have."""

import gc
import importlib
import linecache
import logging
import sys

from . import _offers, _report
from ._services import JobLog

# The standard library imports these only when they are first used, which would be too late.
_LAZY_MODULES = [
    "_colorize",
    "_strptime",
    "_suggestions",
    "ast",
    "copyreg",
    "encodings.ascii",
    "encodings.cp1252",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.unicode_escape",
    "encodings.utf_16",
    "encodings.utf_16_be",
    "encodings.utf_16_le",
    "encodings.utf_32",
    "encodings.utf_8_sig",
    "heapq",
    "tokenize",
    "unicodedata",
    "warnings",
]


def load_plugin() -> None:
    sys.dont_write_bytecode = True
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[JobLog()])
    try:
        importlib.import_module("plugin")
        _offers.check()
    except BaseException as error:
        # componentize-py would bury it among its own frames.
        with open(_report.SCRATCH + "error.txt", "w", errors="backslashreplace") as file:
            file.write("\n".join(filter(None, [_report.summary(error), _report.trace(error)])))
        raise
    for name in _LAZY_MODULES:
        importlib.import_module(name)
    _keep_source_lines()
    # Otherwise each instance's collector would touch, and so copy, all of this memory.
    gc.collect()
    gc.freeze()


def _keep_source_lines() -> None:
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.startswith((_report.SOURCES, _report.PACKAGES)):
            lines = linecache.getlines(path)
            # With no time of modification, the entry is never checked against a file.
            linecache.cache[path] = (0, None, lines, path)
