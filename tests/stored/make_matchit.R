# Writes matchit.csv: 1:1 matching on the propensity score, without replacement, on lalonde.
# Two controls are tied, so it is run with the controls in their own order and reversed.
library(MatchIt)
source("common.R")

matched <- function(order, d) {
  fit <- matchit(treat ~ age + educ + race + married + nodegree + re74 + re75, d)
  balance <- summary(fit)
  data.frame(
    order,
    estimate = coef(lm(re78 ~ treat, d, weights = fit$weights))[["treat"]],
    age_before = balance$sum.all["age", "Std. Mean Diff."],
    age_after = balance$sum.matched["age", "Std. Mean Diff."]
  )
}

reversed <- with(lalonde, c(which(treat == 1), rev(which(treat == 0))))
save_values(list(matched("own", lalonde), matched("reversed", lalonde[reversed, ])), "matchit", "MatchIt")
