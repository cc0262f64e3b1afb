# Writes balance.csv: each arm's weighted means and SDs by survey, and MatchIt's standardized
# differences, overall and within subgroups, on messy.csv.
library(survey)
library(MatchIt)
source("common.R")

d <- read.csv("messy.csv", comment.char = "#")
d <- transform(d, ga = 1 * (g == "a"), gb = 1 * (g == "b"), gc = 1 * (g == "c"))
terms <- c(x = "x", z = "z", `g[a]` = "ga", `g[b]` = "gb", `g[c]` = "gc")
line <- function(case, term, statistic, value) data.frame(case, term, statistic, value)

# Inverse probability weights times the sampling weights w.
p <- fitted(svyglm(a ~ x + z + g, svydesign(~1, weights = ~w, data = d), family = quasibinomial,
                   control = glm.control(1e-14)))
weighted <- function(when, arm) {
  weight <- d$w * if (when == "before") 1 else ifelse(d$a == 1, 1 / p, 1 / (1 - p))
  design <- svydesign(~1, weights = weight[d$a == arm], data = d[d$a == arm, ])
  case <- paste(when, arm)
  rbind(
    line(case, names(terms), "mean", coef(svymean(reformulate(terms), design))),
    line(case, c("x", "z"), "sd", sqrt(diag(as.matrix(svyvar(~x + z, design))))),
    line(case, "x", "median", coef(svyquantile(~x, design, 0.5, ci = FALSE)))
  )
}

# MatchIt describes any weights that are put in its object.
e <- fitted(glm(a ~ x + z + g, binomial, d, control = glm.control(1e-14)))
differences <- function(case, estimand, rows = TRUE) {
  weights <- ifelse(d$a == 1, 1 / e, 1 / (1 - e)) * if (estimand == "ATT") e else 1
  fit <- matchit(a ~ x + z + g, d[rows, ], method = NULL, estimand = estimand)
  before <- summary(fit)$sum.all[terms, "Std. Mean Diff."]
  fit$weights[] <- weights[rows]
  fit$info$method <- "full"
  after <- summary(fit)$sum.matched[terms, "Std. Mean Diff."]
  rbind(line(case, names(terms), "before", before), line(case, names(terms), "after", after))
}

save_values(list(
  weighted("before", 0), weighted("before", 1), weighted("after", 0), weighted("after", 1),
  differences("all", "ATE"), differences("treated", "ATT"),
  differences("s = 0", "ATE", d$s == 0), differences("s = 1", "ATE", d$s == 1)
), "balance", c("survey", "MatchIt"))
