# Writes targeting.csv: grf's AUTOC and TOC, from doubly robust scores. The first row of a case is the AUTOC.
source("common.R")
d <- read.csv("messy.csv", comment.char = "#")
exact <- glm.control(epsilon = 1e-14)

scores <- function(w) {
  fitted <- function(left, rows) {
    fit <- glm(reformulate("x + z", left), quasibinomial, cbind(d, u = w * rows), weights = u, control = exact)
    predict(fit, d, type = "response")
  }
  e <- fitted("a", 1)
  m1 <- fitted("y", d$a)
  m0 <- fitted("y", 1 - d$a)
  m1 - m0 + d$a * (d$y - m1) / e - (1 - d$a) * (d$y - m0) / (1 - e)
}

# Higher is better to grf, in the scores and in the priorities.
part <- function(case, priority, w = rep(1, nrow(d)), clusters = NULL) {
  set.seed(1)
  rate <- grf::rank_average_treatment_effect.fit(scores(w), priority,
    q = c(0.125, 0.333, 0.75, 1), R = 2000, sample.weights = w, clusters = clusters
  )
  data.frame(case, share = c(NA, rate$TOC$q), estimate = c(rate$estimate, rate$TOC$estimate), se = c(rate$std.err, rate$TOC$std.err))
}

save_values(list(
  part("plain", d$z - d$x),
  part("tied", round(d$z - d$x)),
  part("weighted", d$z - d$x, w = d$w),
  part("clustered", d$z - d$x, clusters = d$site)
), "targeting", "grf")
