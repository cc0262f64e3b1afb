# Writes glmnet.csv: ridge and lasso among the treated of messy.csv, weighted by inverse propensity.
suppressPackageStartupMessages(library(glmnet))
source("common.R")

d <- read.csv("messy.csv", comment.char = "#")
d$ipw <- d$w / fitted(glm(a ~ x + z + g, quasibinomial, d, weights = w, epsilon = 1e-14))
d <- subset(d, a == 1)
x <- model.matrix(~ g + x + z + I(x^2), d)[, -1]
one <- function(outcome, family, penalty, strength, offset) {
  fit <- glmnet(
    x, d[[outcome]], family, d$ipw, if (offset) d$risk,
    alpha = as.numeric(penalty == "lasso"), lambda = strength * 2^(4:0), control = list(thresh = 1e-20)
  )
  data.frame(outcome, penalty, strength, offset, term = 0:5, estimate = as.vector(coef(fit)[, 5]))
}
# With gaussian(), and not "gaussian", glmnet does not divide ridge's strength by the outcome's SD.
families <- list(y = "binomial", count = "poisson", score = gaussian())
cases <- expand.grid(outcome = names(families), penalty = c("ridge", "lasso"), strength = c(0.005, 0.05),
                     offset = c(FALSE, TRUE), stringsAsFactors = FALSE)
save_values(with(cases, Map(one, outcome, families[outcome], penalty, strength, offset)), "glmnet", "glmnet")
