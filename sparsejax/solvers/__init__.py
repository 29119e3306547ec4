"""One method a file, in pure JAX. Private: import the path functions from `sparsejax`."""
