# Time cv.glmnet in a new process, at its default tolerance. `benchmarks.first_calls` runs this.
suppressMessages(library(glmnet))
path <- file.path(commandArgs(trailingOnly = TRUE)[1], "table")
numbers <- readBin(path, "double", file.size(path) / 8)
table <- matrix(numbers[-1], numbers[1])
seconds <- system.time(cv.glmnet(table[, -1], table[, 1], nfolds = 5, standardize = FALSE))[["elapsed"]]
cat("[", seconds, "]")
