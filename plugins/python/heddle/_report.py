"""Words an exception for the person who runs the job."""

import os
import re
import traceback

from ._errors import Fatal

# Where componentize-py puts each folder of its path while it builds, and what users know it as.
SOURCES, SDK, PACKAGES, SCRATCH = "/0/", "/1/", "/2/", "/3/"
_SHOWN_AS = {SOURCES: "src/", PACKAGES: "site-packages/", "/python/": "python/"}
_FOLDER = re.compile("|".join(f'(?<=File "){folder}' for folder in _SHOWN_AS))
# The host keeps only the start of a long message, and the last frames matter most.
_FRAMES = 24


def summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, Fatal):
        return text
    if isinstance(error, ModuleNotFoundError):
        if os.path.isdir(SOURCES):
            text += "; if it is a package, list it under `dependencies` in pyproject.toml"
        else:
            text += "; a running plugin has no files, so import it at the top of a module"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def trace(error: BaseException) -> str:
    """As Python prints it, without the SDK's own frames. Empty if there are no others."""
    report = traceback.TracebackException.from_exception(error)
    pending, is_empty = [report], not isinstance(error, SyntaxError)
    while pending:
        part = pending.pop()
        frames = [it for it in part.stack if not it.filename.startswith((SDK, "<frozen import"))]
        # Modules that the SDK itself called, such as `importlib`.
        while frames and frames[0].filename.startswith("/python/"):
            frames.pop(0)
        part.stack[:] = frames[-_FRAMES:]
        is_empty &= not frames
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or [])])
    text = "" if is_empty else "".join(report.format()).rstrip()
    text = re.sub(r"heddle\._errors\.\w+", "heddle.Fatal", text)
    return _FOLDER.sub(lambda folder: _SHOWN_AS[folder[0]], text)
