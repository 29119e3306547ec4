"""Running a solver inside a program whose types say how values lie on a mesh.

Under explicit axes every gather would have to name its sharding, and under `shard_map` every loop would have
to declare which of its values differ between devices. So a solver runs with both left out of its types.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def without_mesh_types(function: Callable[[list[Array]], Any], arrays: list[Array]) -> Any:
    """`function(arrays)`. Each result varies over all the manual axes that any of the arrays does."""
    axes = tuple(sorted({axis for array in arrays for axis in _varying_axes(array)}))
    if axes:
        # The real cast comes first, so that the gradient of a shared array is summed over the devices.
        alike = [lax.pcast(x, tuple(set(axes) - _varying_axes(x)), to="varying") for x in arrays]
        results = without_mesh_types(function, [_retype.bind(x, old=axes, new=()) for x in alike])
        return jax.tree.map(lambda x: _retype.bind(x, old=(), new=axes), results)
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function(arrays)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())(arrays)


def _varying_axes(array: Array) -> frozenset[str]:
    return jax.typeof(array).manual_axis_type.varying


def _new_type(aval: Any, old: tuple[str, ...], new: tuple[str, ...]) -> Any:
    return aval.update(manual_axis_type=jax.sharding.ManualAxisType(varying=frozenset(new)))


# It changes which axes a value is said to vary over. Neither it nor its transpose moves any data.
_retype = Primitive("sparsejax_retype")
_retype.def_impl(lambda x, old, new: x)
_retype.def_abstract_eval(_new_type)
ad.deflinear2(_retype, lambda change, _, old, new: [_retype.bind(change, old=new, new=old)])
batching.defvectorized(_retype)
mlir.register_lowering(_retype, lambda _, x, old, new: [x])
