# Writes survival.csv: risks, restricted means and concordance, on messy.csv and the breast cancer data.
library(survival)
source("common.R")
d <- read.csv("messy.csv", comment.char = "#")

competing <- survfit(Surv(time, factor(cause)) ~ a, d)
first <- match("1", competing$states)
risks <- summary(competing, times = c(1, 3))
lost <- summary(competing, rmean = 3)$table[c("a=0, 1", "a=1, 1"), ]
means <- summary(survfit(Surv(time, event) ~ a, d), rmean = 3)$table

# Put together from survival's own copies, so that cfstats.datasets.breast_cancer is checked too.
breast <- rbind(
  with(gbsg, data.frame(trial = 1, hormon, days = rfstime, event = status)),
  with(subset(rotterdam, nodes > 0), data.frame(
    trial = 0, hormon, days = ifelse(recur == 1, rtime, dtime), event = pmax(recur, death)
  ))
)
cancer <- summary(survfit(Surv(days / 365.25, event) ~ trial + hormon, breast), times = 3)

part <- function(case, group, n, horizon, estimate, se) data.frame(case, group, n, horizon, estimate, se)
uno <- function(case, time, event, arm, g) {
  asked <- expand.grid(horizon = c(2, 5), level = 0:1)
  do.call(rbind, Map(function(horizon, level) {
    own <- data.frame(time, event, g)[arm == level, ]
    fit <- concordance(Surv(time, event) ~ g, own, reverse = TRUE, timewt = "n/G2", ymax = horizon)
    part(case, paste0("arm=", level), fit$n, horizon, fit$concordance, sqrt(fit$var))
  }, asked$horizon, asked$level))
}
save_values(list(
  part("risk of cause 1", risks$strata, rep(competing$n, each = 2), risks$time, risks$pstate[, first], risks$std.err[, first]),
  part("restricted mean", rownames(means), means[, "records"], 3, means[, "rmean"], means[, "se(rmean)"]),
  part("time lost to cause 1", rownames(means), lost[, "n"], 3, lost[, "rmean"], NA),
  part("breast cancer", cancer$strata, cancer$n, cancer$time, 1 - cancer$surv, cancer$std.err),
  with(d, uno("concordance in messy", time, event, a, risk)),
  with(gbsg, uno("concordance in gbsg", rfstime / 365.25, status, hormon, nodes))
), "survival", "survival")
