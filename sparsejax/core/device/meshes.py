"""Running a solver inside a program whose types say how values lie on a mesh.

Under explicit axes every gather would have to name its sharding, and under `shard_map` every loop would have
to declare which of its values differ between devices. So a solver runs with both left out of its types.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax


def without_mesh_types(function: Callable[[list[Array]], Any], arrays: list[Array]) -> Any:
    """`function(arrays)`. Each result varies over all the manual axes that any of the arrays does."""
    axes = tuple(sorted({axis for array in arrays for axis in _varying_axes(array)}))
    if axes:
        # The real cast comes first, so that the gradient of a shared array is summed over the devices.
        alike = [lax.pcast(x, tuple(set(axes) - _varying_axes(x)), to="varying") for x in arrays]
        results = without_mesh_types(function, [_retyping().bind(x, old=axes, new=()) for x in alike])
        return jax.tree.map(lambda x: _retyping().bind(x, old=(), new=axes), results)
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function(arrays)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())(arrays)


def _varying_axes(array: Array) -> frozenset[str]:
    aval = jax.typeof(array)
    return aval.manual_axis_type.varying if aval.sharding.mesh.manual_axes else frozenset()


@functools.cache
def _retyping() -> Any:
    """A primitive that changes which axes a value is said to vary over. It and its transpose move no data.

    JAX does not guarantee its modules for extension, so only a call inside `shard_map` imports them.
    """
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

    def new_type(aval: Any, old: tuple[str, ...], new: tuple[str, ...]) -> Any:
        return aval.update(manual_axis_type=jax.sharding.ManualAxisType(varying=frozenset(new)))

    retype = Primitive("sparsejax_retype")
    retype.def_impl(lambda x, old, new: x)
    retype.def_abstract_eval(new_type)
    ad.deflinear2(retype, lambda change, _, old, new: [retype.bind(change, old=new, new=old)])
    batching.defvectorized(retype)
    mlir.register_lowering(retype, lambda _, x, old, new: [x])
    return retype
