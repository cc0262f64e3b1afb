# Writes did.csv: the first and last cells and the four overall effects, without the bootstrap.
source("common.R")
kinds <- c("simple", "group", "dynamic", "calendar")

digest <- function(case, ...) {
  fit <- did::att_gt(..., gname = "first", bstrap = FALSE, cband = FALSE)
  overall <- lapply(kinds, function(kind) did::aggte(fit, kind, bstrap = FALSE, cband = FALSE))
  ends <- c(1, length(fit$att))
  data.frame(
    case, effect = c("first cell", "last cell", kinds),
    estimate = c(fit$att[ends], sapply(overall, `[[`, "overall.att")),
    se = c(fit$se[ends], sapply(overall, `[[`, "overall.se"))
  )
}

# A case is named by cfstats' terms, estimator, control, unit and weights.
panel <- rows("panel")
simulated <- function(terms, estimator, control, unit, weights) {
  digest(
    paste(terms, estimator, control, unit, weights, sep = ", "),
    yname = "y", tname = "t", data = panel, xformla = reformulate(terms),
    panel = unit != "None", idname = if (unit != "None") unit,
    weightsname = if (weights != "None") weights,
    est_method = c(om = "reg", ipw = "ipw", dr = "dr")[[estimator]],
    control_group = c(never = "nevertreated", not_yet = "notyettreated")[[control]]
  )
}

castle <- rows("castle")
castle$first[is.na(castle$first)] <- 0

save_values(list(
  simulated("1", "dr", "never", "id", "None"),
  simulated("x + g", "dr", "never", "id", "None"),
  simulated("x + g", "dr", "not_yet", "id", "w"),
  simulated("x + z", "dr", "never", "id", "None"),
  simulated("x + g", "om", "not_yet", "id", "w"),
  simulated("x + g", "ipw", "not_yet", "id", "w"),
  simulated("1", "dr", "never", "None", "w"),
  simulated("x + g", "om", "not_yet", "None", "w"),
  simulated("x + g", "ipw", "never", "None", "None"),
  digest("castle", yname = "l_homicide", tname = "year", idname = "sid", data = castle, control_group = "notyettreated")
), "did", c("did", "DRDID"), panel, castle)
