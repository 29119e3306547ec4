# Fine-map each locus with susie_rss at its defaults, and print the seconds. `benchmarks.genome` runs this.
suppressMessages(library(susieR))
arguments <- commandArgs(trailingOnly = TRUE)
loci <- lapply(arguments[-1], function(path) {
  values <- readBin(path, "double", file.size(path) / 8)
  matrix(values, floor(sqrt(length(values))))  # z, and then the correlations.
})
fit <- function(locus) suppressWarnings(susie_rss(locus[, 1], locus[, -1], n = as.numeric(arguments[1])))
cat(system.time(parallel::mclapply(loci, fit, mc.cores = parallel::detectCores()))[["elapsed"]])
