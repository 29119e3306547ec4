"""Print what a first tuned fit adds to a warm one, with programs kept by us or by `jax.export`.

The arguments are "ours" or "exported", a folder and an estimator.
Exported programs are compiled through JAX's own cache.
"""

import hashlib
import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

import sparsejax as sj
from sparsejax.core.device import compiling, programs

way, folder, threads = sys.argv[1], Path(sys.argv[2]), ThreadPoolExecutor(4)


def exported(description: str, trace: Any, load: bool = True) -> programs.Program:
    file = folder / hashlib.sha256(description.encode()).hexdigest()
    if not file.exists():
        traced, structure = trace()
        shapes = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in traced.jaxpr.in_avals
        ]
        module = jax.export.export(jax.jit(jax.extend.core.jaxpr_as_fun(traced.jaxpr)))(*shapes)
        results = [(out.shape, out.dtype, out.weak_type) for out in traced.out_info]
        file.write_bytes(pickle.dumps((structure, results, module.serialize())))
    structure, results, serialized = pickle.loads(file.read_bytes())
    module = jax.export.deserialize(serialized)
    lowered = jax.jit(module.call, compiler_options=compiling._options(False)).lower(*module.in_avals)
    return programs.Program(structure, results, threads.submit(lowered.compile))


os.environ["SPARSEJAX_CACHE"] = str(folder)
if way == "exported":
    import jax.extend.core

    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    programs.make_program = exported  # type: ignore[assignment]
X, y, _ = sj.datasets.make_regression(200, 600)
model, times = getattr(sj, sys.argv[3])(dtype="float32"), list[float]()
while len(times) < 2:
    start = time.perf_counter()
    model.fit(X, y)
    times.append(time.perf_counter() - start)
print(times[0] - times[1])
