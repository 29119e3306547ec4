"""The engine of the lasso family. Its kernels are `coordinate_descent`, `admm` and `proximal_gradient`.

`solver` is the way in. A `window` of lanes slides along the grid, and each of its `rounds` ends with a
certificate on all features. In between, a loss (`squared` or `newton`) improves the lanes on a working set
with a `gram` matrix, by minimising a `quadratic`. Supports larger than N take `proximal_gradient` steps
instead.

Arrays here are feature-major, (features, lanes), which is the faster layout for products with a Gram matrix.
"""
