"""Compiled programs on disk, so that a later process neither traces nor compiles.

The files hold pickles and machine code, so a folder that anyone else could write to is not used. Whatever
goes wrong with the cache costs only the time to compile.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import tempfile
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs

SUFFIX = ".program"


def file_for(description: str) -> Path | None:
    """Where the program so described is kept, or None if there is no cache."""
    with contextlib.suppress(OSError, RuntimeError, KeyError):  # The last two are for having no home.
        name = os.environ.get("SPARSEJAX_CACHE") or platformdirs.user_cache_dir("sparsejax")
        # Files that have changed, as in an upgrade under an open notebook, are not the code in memory.
        if name == "off" or _stamps(_IMPORTED) != _IMPORTED:
            return None
        folder = Path(name).expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            settings = (os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items()))
            digest = hashlib.sha256(f"{_build()}{settings}{description}".encode()).hexdigest()
            return folder / (digest + SUFFIX)
    return None


def load(file: Path) -> Any:
    """What was saved, or None. zlib's checksum keeps a damaged program from running."""
    with contextlib.suppress(Exception), file.open("rb") as stream:
        if _is_private(os.fstat(stream.fileno())):
            with contextlib.suppress(OSError):
                _touch(file)
            return pickle.loads(zlib.decompress(stream.read()))
    return None


def save(file: Path, entry: Any, room: float) -> None:
    """Put a whole file in place at once, and drop the least recently used ones past `room` bytes."""
    with contextlib.suppress(OSError):
        handle, draft = tempfile.mkstemp(SUFFIX, dir=file.parent)
        try:
            with open(handle, "wb") as stream:
                stream.write(zlib.compress(pickle.dumps(entry), 1))
            _touch(draft)
            os.replace(draft, file)
        finally:
            Path(draft).unlink(missing_ok=True)
        total, files = 0, {path: path.stat() for path in file.parent.glob("*" + SUFFIX)}
        for path in sorted(files, key=lambda path: -files[path].st_mtime_ns):
            if (total := total + files[path].st_size) > room:
                path.unlink(missing_ok=True)


def _touch(file: Path | str) -> None:
    os.utime(file, ns=(time.time_ns(),) * 2)  # The file system's own clock is too coarse to order them.


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such bits, and keeps a user's cache folder private itself."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _stamps(sources: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """The size of each, and when it last changed."""
    found = {}
    with contextlib.suppress(OSError):
        for source in sources:
            status = source.stat()
            found[source] = status.st_size, status.st_ctime_ns
    return found


_IMPORTED = _stamps(Path(__file__).parents[2].rglob("*.py"))


@functools.cache
def _build() -> str:
    """All that decides what a description compiles to: our source, the libraries and the processor."""
    digest = hashlib.sha256()
    for source in sorted(_IMPORTED):
        digest.update(source.read_bytes())
    processor: Any = platform.node()  # Where its features cannot be read, no other host's programs will do.
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = sorted({line for line in lines if line.startswith(("flags", "Features"))}) or processor
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = jax.__version__, jaxlib.__version__, np.__version__, platform.python_version()
    return str((digest.hexdigest(), versions, platform.system(), platform.machine(), processor, cores))
