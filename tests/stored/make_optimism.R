# rms::validate of a logistic model among the German trial's women who had no hormones.
source("common.R")
library(rms)
d <- subset(survival::gbsg, hormon == 0)
set.seed(1)
v <- validate(lrm(status ~ age + meno + grade + nodes + pgr + er, d, x = TRUE, y = TRUE), B = 4000)
v["Dxy", ] <- v["Dxy", ] / 2 + 0.5
v <- v[c("B", "Dxy", "Slope"), ]
metric <- c("brier", "auc", "calibration_slope")
out <- data.frame(metric, apparent = v[, "index.orig"], corrected = v[, "index.corrected"])
save_values(list(out), "optimism", "rms")
