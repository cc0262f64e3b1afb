# Writes survey.csv: weighted means on messy.csv, and a weighted Table 1 on its test's rows.
suppressPackageStartupMessages(library(survey))
source("common.R")
part <- function(case, arm, estimate, level = NA, se = NA) data.frame(case, arm, level, estimate, se)

d <- read.csv("messy.csv", comment.char = "#")
means <- function(case, ids) {
  found <- svyby(~score, ~a, svydesign(ids, weights = ~w, data = d), svymean)
  part(case, found$a, coef(found), se = SE(found))
}

patients <- rows("patients")
design <- svydesign(~1, weights = ~w, data = transform(patients, g = factor(g)))
describe <- function(which) {
  own <- subset(design, arm == which)
  of <- function(statistic, formula, ...) as.vector(coef(statistic(formula, own, ..., na.rm = TRUE)))
  g <- levels(own$variables$g)
  rbind(
    part("x mean", which, of(svymean, ~x)),
    part("x variance", which, of(svyvar, ~x)),
    part(paste("skew", c("q1", "median", "q3")), which, of(svyquantile, ~skew, 1:3 / 4)),
    part("flag percent", which, 100 * of(svymean, ~flag)),
    part("g percent", which, 100 * of(svymean, ~g), g),
    part("g count", which, of(svytotal, ~g), g)
  )
}
described <- rbind(describe(0), describe(1))

save_values(list(
  means("means", ~1),
  means("means by site", ~site),
  described[with(described, order(case, level, arm)), ]
), "survey", "survey", patients)
