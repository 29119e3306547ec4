"""JAX's threads do not survive a fork, so a child that asked them for work would wait for ever."""

import os
import sys

_started = False  # Whether JAX had started its threads when this process last forked.
_orphaned = False


def refuse_if_forked() -> None:
    """Raise in a process that was forked after JAX had started."""
    if _orphaned:
        raise RuntimeError(
            "This process was forked from one that had already used JAX, and JAX would hang here. Start "
            'workers with "spawn", as multiprocessing.get_context("spawn").Pool() does, or fork before '
            "the first fit or read of genotypes."
        )


def _before_fork() -> None:
    global _started
    # JAX has no public way to ask this that would not itself start them.
    is_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    _started = is_started is not None and is_started()


def _in_child() -> None:
    global _orphaned
    _orphaned = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
