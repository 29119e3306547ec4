"""The scikit-learn classes. Private: import them from `sparsejax`."""
