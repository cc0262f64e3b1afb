# Fit grf's causal forest, with its defaults, to a file that forest.py wrote.
# Usage: Rscript forest.R THREADS INPUT OUTPUT
# INPUT is a CSV with the columns y, a, x0, x1, ..., and perhaps weight and site.
suppressMessages(library(grf))
arguments <- commandArgs(trailingOnly = TRUE)
threads <- as.integer(arguments[1])
data <- read.csv(arguments[2])
seconds <- system.time({
  forest <- causal_forest(
    as.matrix(data[startsWith(names(data), "x")]), data[["y"]], data[["a"]],
    sample.weights = data[["weight"]], clusters = data[["site"]],
    num.trees = 2000, num.threads = threads, seed = 1
  )
  average <- average_treatment_effect(forest)
})[["elapsed"]]
bagged <- predict(forest, estimate.variance = TRUE, num.threads = threads)
answer <- data.frame(
  estimate = bagged$predictions, se = sqrt(bagged$variance.estimates),
  average = average[["estimate"]], average_se = average[["std.err"]], seconds = seconds
)
write.csv(answer, arguments[3], row.names = FALSE)
