"""An estimator with no arguments is right on each kind of ordinary problem."""
