# Fit and time one path of another loss with glmnet. `benchmarks.outcomes` runs this.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
doubles <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
rows <- doubles("rows")
X <- matrix(doubles("X"), rows)
y <- drop(matrix(doubles("y"), rows))
call <- list(quote(X), y, family = arguments[2], lambda = doubles("alphas"), standardize = FALSE, type.multinomial = "grouped")
if (arguments[2] == "cox") call[[2]] <- survival::Surv(y[, 1], y[, 2])
if (arguments[2] == "cox" && ncol(y) == 4) call[[2]] <- stratifySurv(survival::Surv(y[, 4], y[, 1], y[, 2]), y[, 3])
glmnet.control(fdev = 0, devmax = 1)
seconds <- system.time(
  fit <- suppressWarnings(do.call(glmnet, c(call, thresh = as.numeric(arguments[3]), maxit = 1e8)))
)[["elapsed"]]
# For each class, its intercepts above its coefficients.
parts <- if (is.list(fit$beta)) coef(fit) else list(rbind(if (is.null(fit$a0)) 0 else fit$a0, fit$beta))
writeBin(c(seconds, unlist(lapply(parts, as.matrix))), file.path(arguments[1], "result"))
