# Writes matched_survival.csv: weighted curves and Cox models after MatchIt, up to time 1.5.
library(MatchIt)
library(survival)
source("common.R")
d <- rows("followed")

matched <- function(case, ...) {
  m <- match.data(matchit(a ~ x + z, d, ...))
  if (is.null(m$subclass)) m$subclass <- seq_len(nrow(m))  # with replacement, R's errors are not used
  curves <- survfit(Surv(time, cause > 0) ~ a, m, weights = weights, cluster = subclass, robust = TRUE)
  risks <- summary(curves, times = c(0.5, 1.5))
  means <- summary(curves, rmean = 1.5)$table
  competing <- survfit(Surv(time, factor(cause)) ~ a, m, weights = weights)
  first <- summary(competing, times = c(0.5, 1.5))$pstate[, match("1", competing$states)]
  # MatchIt's weights average one in each arm. Here the arms have equal sums.
  m$weights <- m$weights / ave(m$weights, m$a, FUN = sum)
  cox <- function(what, event) {
    fit <- coxph(Surv(pmin(time, 1.5), event & time <= 1.5) ~ a, m, weights = weights, cluster = subclass)
    part(what, coef(fit), sqrt(diag(vcov(fit))))
  }
  part <- function(what, estimate, se = NA) data.frame(case, what, estimate = unname(estimate), se = unname(se))
  rbind(
    part("risk", 1 - risks$surv, risks$std.err), part("rmst", means[, "rmean"]),
    part("median", means[, "median"]), part("risk of cause 1", first),
    cox("log hazard ratio", m$cause > 0), cox("log hazard ratio of cause 1", m$cause == 1)
  )
}

cases <- list(matched("pairs"), matched("two partners", ratio = 2), matched("replacement", replace = TRUE))
save_values(cases, "matched_survival", c("MatchIt", "survival"), d)
