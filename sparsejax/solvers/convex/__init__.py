"""The working-set engine behind the lasso family. Private.

`path` slides a window of lanes along the grid and certifies them on all features. Between certificates,
a loss (`squared` or `logistic`) improves the lanes on a `working_set`, with a `quadratic` solver. For
supports larger than N, `gradient` takes the place of those. Solvers enter through `dispatch`.

Arrays here are feature-major, (features, lanes), which is the faster layout for products with a Gram matrix.
"""
