# Writes r_bases.csv: each basis fitted to 40 or 200 values, then evaluated at four new ones.
# Run from this folder, with Hmisc installed: Rscript r_bases.R
library(splines)
new <- c(-5, 3.3, 40, 150)
shapes <- list(
  small = (1:40)^2 / 16,
  large = (1:200)^2 / 400,
  heaped = pmax((1:200) - 90, 0),
  capped = pmin(pmax((1:200) - 30, 0), 130),
  few = rep(c(0, 1, 2, 4, 8, 16), 10)
)
terms <- c(
  "ns(x, 1)", "ns(x, 4)", "ns(x, df = 3, intercept = TRUE)", "poly(x, 3)",
  "ns(x, knots = c(3, 9), Boundary.knots = c(1, 15))",
  "rcs(x, 3)", "rcs(x, 4)", "rcs(x)", "rcs(x, 7)", "rcs(x, c(1, 5, 12))"
)
rcs <- function(x, parms = 5) {
  if (length(parms) == 1) parms <- Hmisc::rcspline.eval(x, nk = parms, knots.only = TRUE)
  Hmisc::rcspline.eval(new, knots = parms, inclx = TRUE)
}
rows <- NULL
for (shape in names(shapes)) for (term in terms) {
  x <- shapes[[shape]]
  basis <- eval(str2lang(term))
  if (!startsWith(term, "rcs")) basis <- predict(basis, new)
  rows <- rbind(rows, data.frame(shape, term, values = paste(signif(basis, 12), collapse = " ")))
}
versions <- paste0(R.version.string, "; Hmisc ", packageVersion("Hmisc"))
rows <- rbind(data.frame(shape = "version", term = versions, values = ""), rows)
write.csv(rows, "r_bases.csv", row.names = FALSE)
