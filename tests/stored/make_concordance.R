# Writes concordance.csv: Uno's C in each arm, on messy.csv (tied times) and the trial gbsg.
library(survival)
source("common.R")
d <- read.csv("messy.csv", comment.char = "#")
sets <- list(
  messy = with(d, data.frame(time, event, arm = a, g = risk)),
  gbsg = with(gbsg, data.frame(time = rfstime / 365.25, event = status, arm = hormon, g = nodes))
)
asked <- expand.grid(case = names(sets), arm = 0:1, horizon = c(2, 5), stringsAsFactors = FALSE)
save_values(Map(function(case, arm, horizon) {
  own <- sets[[case]][sets[[case]]$arm == arm, ]
  fit <- concordance(Surv(time, event) ~ g, own, reverse = TRUE, timewt = "n/G2", ymax = horizon)
  data.frame(case, arm, horizon, estimate = fit$concordance, se = sqrt(fit$var))
}, asked$case, asked$arm, asked$horizon), "concordance", "survival")
