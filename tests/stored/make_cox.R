# Writes cox.csv: Cox models, hazard ratios and adjusted risks.
suppressMessages({library(survival); library(prodlim); library(riskRegression)})
source("common.R")
part <- function(case, estimate, se = NA) data.frame(case, estimate = c(estimate), se = c(se))
logs <- function(case, fit) part(case, coef(fit), sqrt(diag(vcov(fit))))
exact <- coxph.control(eps = 1e-11, toler.chol = 1e-12)

z <- "age + meno + size + grade + log1p(nodes) + log1p(pgr) + log1p(er) + chemo"
p <- fitted(glm(reformulate(z, "hormon"), binomial, rotterdam))
whole <- transform(rotterdam, w = ifelse(hormon == 1, 1 / p, 1 / (1 - p)))
cut <- transform(whole, death = death * (dtime <= 1826), dtime = pmin(dtime, 1826))
standardized <- function(right, rows, arm) {
  fit <- coxph(reformulate(right, "Surv(dtime, death)"), rows, ties = "breslow", model = TRUE)
  1 - mean(summary(survfit(fit, transform(cut, hormon = arm)), times = 1826)$surv)
}
weighted <- survfit(Surv(dtime, death) ~ hormon, whole, weights = w)
plain <- summary(survfit(Surv(dtime, death) ~ hormon, whole, conf.type = "logit"))$table

mgus <- transform(mgus2, male = 1 * (sex == "M"), entry = 12 * age, exit = 12 * age + futime)
late <- transform(subset(mgus, exit > 720), entry = pmax(entry, 720))
curve <- summary(survfit(Surv(entry, exit, death) ~ male, late, id = id, robust = TRUE), times = c(840, 960, 1080))
known <- transform(subset(mgus, complete.cases(hgb, creat, mspike)),
  arm = factor(male), etime = ifelse(pstat == 1, ptime, futime), event = ifelse(pstat == 1, 1, 2 * death)
)
robust <- ate(
  CSC(Hist(etime, event) ~ arm + age + hgb + log(creat) + mspike, known, ties = "breslow"),
  glm(arm ~ age + hgb + log(creat) + mspike, binomial, known),
  coxph(Surv(etime, event == 0) ~ arm + age + hgb + log(creat) + mspike, known, ties = "breslow", x = TRUE),
  data = known, times = c(120, 240), cause = 1, estimator = c("GFORMULA", "AIPTW"), verbose = FALSE
)$meanRisk
robust <- robust[order(robust$treatment, robust$time), ]

d <- transform(read.csv("messy.csv", comment.char = "#"), entry = time * risk * (z > 0))
d <- transform(d, event = event * (time <= 3), time = pmin(time, 3))
tied <- function(formula) coxph(formula, subset(d, entry < time), weights = w, robust = TRUE, id = seq_along(w), control = exact)

save_values(list(
  logs("unadjusted", coxph(Surv(dtime, death) ~ hormon, cut, robust = TRUE)),
  logs("weighted", coxph(Surv(dtime, death) ~ hormon, cut, weights = w)),
  logs("all follow-up", coxph(Surv(dtime, death) ~ hormon, whole, weights = w)),
  part("weighted risks", 1 - summary(weighted, times = c(1826, 3652))$surv),
  part("by arm", sapply(0:1, function(a) standardized(z, subset(cut, hormon == a), a))),
  part("pooled", sapply(0:1, function(a) standardized(paste("hormon +", z), cut, a))),
  part("medians", t(plain[, c("median", "0.95LCL", "0.95UCL")])),
  part("at risk", summary(weighted <- survfit(Surv(dtime, death) ~ hormon, whole), times = c(0, 1826, 3652))$n.risk),
  logs("late entry", coxph(Surv(entry, exit, death) ~ male, mgus, id = id, robust = TRUE)),
  part("late risks", 1 - curve$surv, curve$std.err),
  with(subset(robust, estimator == "GFORMULA"), part("om", estimate, se)),
  with(subset(robust, estimator == "AIPTW"), part("dr", estimate, se)),
  logs("three arms", tied(Surv(entry, time, event) ~ arm)),
  logs("tied", tied(Surv(entry, time, event) ~ a + x + z))
), "cox", c("survival", "riskRegression"))
