# Fit each column of y with susieR at its defaults. `benchmarks.uncertainty` runs this.
suppressMessages(library(susieR))
folder <- commandArgs(trailingOnly = TRUE)[1]
doubles <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
rows <- doubles("rows")
X <- matrix(doubles("X"), rows)
Y <- matrix(doubles("y"), rows)

# Each feature's inclusion, and then the number of its credible set, or 0.
fit <- function(trait) {
  found <- susie(X, Y[, trait])
  set <- numeric(ncol(X))
  for (k in seq_along(found$sets$cs)) set[found$sets$cs[[k]]] <- k
  c(found$pip, set)
}
if (ncol(Y) == 1) invisible(fit(1))  # So that its time is a warm one too.
seconds <- system.time(
  fits <- parallel::mclapply(seq_len(ncol(Y)), fit, mc.cores = min(ncol(Y), parallel::detectCores()))
)[["elapsed"]]
writeBin(c(seconds, unlist(fits)), file.path(folder, "result"))
