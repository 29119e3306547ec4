# Time a warm cv.glmnet at its defaults, with five folds. `benchmarks.grid` runs this.
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
numbers <- function(name) readBin(file.path(given[1], name), "double", file.size(file.path(given[1], name)) / 8)
y <- numbers("y")
if (file.exists(file.path(given[1], "indices"))) {
  starts <- numbers("indptr")
  X <- sparseMatrix(numbers("indices") + 1, p = starts, x = numbers("data"), dims = c(length(y), length(starts) - 1))
} else {
  X <- matrix(numbers("data"), length(y))
}
seconds <- c()
while (length(seconds) < 5 && sum(seconds) < 4) {
  start <- Sys.time()
  suppressWarnings(cv.glmnet(X, y, family = given[2], nfolds = 5, type.multinomial = "grouped"))
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
cat(median(seconds))
