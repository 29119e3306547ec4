"""The engine of the lasso family: a loss and a penalty, minimised along a grid of α.

`path` has the one loop. A `window` of lanes slides along the grid in rounds. Each round improves the lanes on
a working set, by `gram_rounds`, `gradient_rounds` or `quasi_newton`. It ends with one pass over X, from which
`stopping` or `bands` judges them. Lanes that make too little progress also take Newton steps on their
`support`.

Arrays here are (features, lanes), which is the faster layout for products with a Gram matrix. If the loss has
K outputs they are (features, K, lanes).
"""
