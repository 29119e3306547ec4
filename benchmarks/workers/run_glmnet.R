# Fit and time lasso paths with glmnet. `benchmarks.lasso_peers` runs this.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
doubles <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- doubles("y")
alphas <- doubles("alphas")
X <- matrix(doubles("X"), length(y))
subsets <- matrix(doubles("subsets"), length(y)) > 0
tol <- as.numeric(arguments[2])
glmnet.control(fdev = 0, devmax = 1)

fit <- function(rows) {
  call <- list(
    if (all(rows)) quote(X) else quote(X[rows, ]), y[rows],
    family = arguments[3], lambda = alphas, standardize = FALSE, maxit = 1e8
  )
  if (tol > 0) call$thresh <- tol
  suppressWarnings(do.call(glmnet, call))
}
# glmnet uses one core, so subsets go to separate processes.
seconds <- system.time(
  fits <- parallel::mclapply(
    seq_len(ncol(subsets)), function(k) coef(fit(subsets[, k])), mc.cores = parallel::detectCores()
  )
)[["elapsed"]]
writeBin(c(seconds, as.matrix(fits[[length(fits)]])), file.path(arguments[1], "result"))
