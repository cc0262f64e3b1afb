# Writes r_rows.csv, which is simulated, and r_values.csv: R's version, and its value of each
# expression and formula on those rows. Run from this folder: Rscript r_values.R
library(splines)
set.seed(1)
n <- 20
d <- data.frame(
  x = round(rnorm(n, 2, 3), 2), z = round(runif(n, 0.5, 9), 3), w = round(rexp(n) + 0.05, 2),
  k = sample(rep(-2:7, 2)), b = rep(0:1, n / 2), g = sample(rep(c("a", "b", "c", "d"), 5)),
  stage = sample(rep(c(2, 4, 6, 10), 5)), half = (1:n - 8) / 2, fine = (1:n * 10 + 5) / 100
)
d$m <- sample(n)
d$u <- ifelse(1:n %% 3 == 0, NA, round(d$z - 1, 3))
d$v <- ifelse(1:n %% 4 == 0, NA, round(d$x + 1, 2))

expressions <- c(
  "x * k %% 2", "x / k %% 5 + 1 > 0 & k %% 5 != 0", "-k %% 3", "k %% -3", "2^k %% 3", "k %% 2^2", "x %% 0.7",
  "k %% 4 %% 3", "x * k %/% 2", "-x %/% 2", "k %/% 2 * 2", "k %% 3 %/% 2", "1 + k %in% c(1, 2)",
  "2 * k %in% c(1, 2)", "-k %in% c(1, 2)", "k %% 3 %in% c(1, 2)", "k^2 %in% c(1, 4)", "k %in% 3",
  "!k %in% c(1, 2)", "!g %in% c('a', 'b') & x > 0", "k %in% c(1, 2) == b", "b == k %in% c(1, 2)",
  "x * !b", "b == !k > 2", "!b + 0", "!!b", "x * (!b) + 1", "!x > 0 | z > 5 & b", "-2^2 + x",
  "2^-k", "2^b^2 + x", "x ** 2", "x - -z", "x / w / z", "x - z - w", "(x > 0) + (z > 5) * TRUE",
  "g != 'a'", "g < 'c'", "x + 1 / Inf", "x + 0 * pi", "x < 1 / 0",
  "log(z)", "log(z, 3)", "log(z, base = 10)", "log(base = 2, x = z)", "log(z, w + 1)", "log2(z)",
  "log10(z)", "log1p(z)", "exp(x)", "expm1(x)", "sqrt(z)", "sqrt(x = z)", "abs(x)", "sign(k)",
  "floor(x)", "ceiling(x)", "sin(x) + cos(x) + tan(x)", "exp(x > 0)", "abs(-b)",
  "round(half)", "round(-half)", "round(fine, 1)", "round(x, digits = 1)", "round(z, 2)",
  "round(half * 10, -1)", "round(z, b)", "round(z, 1.6)", "round(z, 20)", "round(x > 0)",
  "pmin(x, z)", "pmin(x, z, w)", "pmax(x, z, w, 4)", "pmax(0, x)", "pmin(x)", "pmax(b, x > 2)",
  "pmin(u, v)", "pmin(u, v, na.rm = FALSE)", "pmin(u, v, na.rm = TRUE)", "pmax(u, v, na.rm = T)",
  "pmax(u, v, 3, na.rm = TRUE)", "pmin(u + v, z, na.rm = TRUE)", "pmax(u, v, na.rm = TRUE) > 4",
  "pmin(u, pmax(v, w), na.rm = TRUE)", "pmax(u > 3, v > 3, na.rm = TRUE)",
  "pmin(u, v, na.rm = TRUE) + u", "cut(pmax(u, v, na.rm = TRUE), c(-Inf, 4, Inf))",
  "ifelse(x > 0, z, w)", "ifelse(b, 'p', 'q')", "ifelse(no = 1, yes = z, test = x > 0)",
  "ifelse(x > 2, log(abs(x)), 0)", "ifelse(b == 1, u, v)", "ifelse(u > 3, z, w)",
  "ifelse(b == 1, z, ifelse(u > 3, 1, v))", "ifelse(b == 0, g, 'other')", "ifelse(b, u > 3, TRUE)",
  "x - mean(x)", "x - mean(x, na.rm = TRUE)", "x - mean(x, trim = 0.1)", "x - mean(x, 0.26)",
  "x - mean(x, trim = 0.5)", "x - mean(x > 0)", "x - mean(c(x, z))", "x - median(x)",
  "x - median(x, TRUE)", "x / sd(x)", "x / sd(x, na.rm = TRUE)", "x - min(x)", "x - max(x, na.rm = T)",
  "x / sum(z)", "x / sum(b == 1)", "x + max(1, 3)", "x + min(c(4, 2))", "x > quantile(x, 0.3)",
  sprintf("x - quantile(z, %s, type = %d)", rep(c(0, 0.025, 0.125, 0.35, 0.7, 0.83, 1), 9), rep(1:9, each = 7)),
  "x - quantile(z, probs = 0.4, na.rm = TRUE, names = FALSE)",
  "as.numeric(x > 0)", "as.integer(x)", "as.integer(x > 0)", "x + as.numeric('2')", "I(x)",
  "factor(g)", "as.factor(stage)", "factor(g) == 'a'", "factor(stage) %in% c(2, 4)",
  "factor(g, levels = c('d', 'c', 'b', 'a'))", "factor(g, c('d', 'c', 'b', 'a'), c('w', 'x', 'y', 'z'))",
  "factor(stage, labels = c('w', 'y', 'x', 'z'))", "factor(stage, labels = 'S')",
  "factor(stage, levels = c(10, 6, 4, 2), labels = c('hi', 'hi', 'lo', 'lo'))",
  "factor(stage, levels = c('10', '6', '4', '2'))", "factor(g, exclude = NULL)",
  "factor(g, levels = c('d', 'c', 'b', 'a'), ordered = TRUE) > 'c'", "factor(g, ordered = TRUE) >= 'c'",
  "cut(z, c(0, 2, 5, Inf))", "cut(k, c(7, -2, 3), include.lowest = TRUE)", "cut(z, 3, dig.lab = 3)",
  "cut(k, c(-2, 3, 7), include.lowest = TRUE, right = FALSE)", "cut(k, c(-Inf, 0, 3, Inf), right = F)",
  "cut(k, 3, labels = FALSE)", "cut(z, breaks = c(0, 2, 5, 9), labels = c('lo', 'hi', 'lo'))",
  "cut(z, c(0, 0.2, 0.5, 1) * 10)", "cut(z, c(0, quantile(z, c(0.25, 0.5)), Inf), dig.lab = 5)",
  "cut(z, quantile(z), include.lowest = TRUE, labels = F)", "cut(z, c(0, 4.0001, 4.0002, 9), dig.lab = 3)",
  "cut(z, c(0, 4, 9), ordered_result = TRUE) > '(0,4]'", "cut(z * 0 + 2, 3, dig.lab = 3)"
)

# Random chains of operators, whose values depend on precedence.
operand <- function(from) paste0(sample(c("", "-"), 1, prob = c(4, 1)), sample(from, 1))
while (length(expressions) < 330) {
  text <- "k"
  for (operator in sample(c("+", "-", "*", "%%", "%/%", "%in%", "^"), 4, replace = TRUE)) {
    text <- paste(text, operator, switch(operator, "%in%" = "c(0, 1) + 1", "^" = "2 + 1",
      "%%" = , "%/%" = operand(c("m", "2", "3")), operand(c("k", "b", "m", "2", "3"))))
  }
  text <- paste0(sample(c("", "!"), 1), text, sample(c(" > 1", " <= 0 & b", " >= 2 | !b"), 1))
  expressions <- c(expressions, text, sub("^!?(.*) [<>].*", "\\1", text))
}

formulas <- c(
  "scale(x)", "scale(x, center = FALSE)", "scale(x, scale = FALSE)", "scale(x, 1, 2)",
  "scale(x, center = 3)", "scale(x, center = F, scale = T)", "poly(x, 2)", "poly(x, degree = 3, raw = TRUE)",
  "poly(x)", "poly(x, 2, simple = TRUE)", "bs(z)", "bs(z, 5)", "bs(z, df = 5, intercept = TRUE)",
  "bs(z, knots = c(6, 3), degree = 2)", "bs(z, knots = 4)", "bs(z, df = 6, knots = 4)",
  "bs(z, df = 4, Boundary.knots = c(0, 10))", "bs(z, 4, NULL, 1, FALSE, c(0, 10))", "ns(z)",
  "ns(z, 3)", "ns(z, knots = c(6, 3))", "ns(z, knots = 4)", "ns(z, df = 3, Boundary.knots = c(2, 8))",
  "ns(z, knots = quantile(z, c(0.3, 0.6)), intercept = TRUE)", "relevel(factor(g), 'c')",
  "relevel(factor(stage), ref = '6')", "factor(g, levels = c('d', 'b', 'c', 'a'))",
  "x * z * w", "x * z - x:z", "x:z + w", "x / z", "(x + z) / w", "x / (z + w)", "x / z / w",
  "x + z %in% w", "(x + z) %in% w", "x %in% (z + w)", "x * z %in% w", "x:z %in% w", "x / z * w",
  "x * z / w", "(x + z + w)^2", "(x + z + w)^3 - x:z", "k:(x + z)^2", "(x + z):(w + k)",
  "x + z - 1", "0 + x", "x - 1 + 1", "-1 + x", "x + 0", "x - 0", "x + z - (z + 1)", "x + z - z + z"
)

joined <- function(v) paste(if (is.numeric(v) || is.logical(v)) signif(v + 0, 13) else sub(" Inf", "Inf", v), collapse = ";")
value <- function(text) {
  v <- eval(str2lang(text), d)
  kind <- if (is.factor(v) || is.character(v)) "labels" else "numbers"
  data.frame(kind, text, values = joined(v), levels = joined(if (is.factor(v)) levels(droplevels(v))))
}
columns <- function(text) {
  data.frame(kind = "formula", text, values = joined(model.matrix(as.formula(paste("~", text)), d)), levels = "")
}
version <- data.frame(kind = "version", text = R.version.string, values = "", levels = "")
rows <- c(list(version), lapply(unique(expressions), value), lapply(formulas, columns))
write.csv(do.call(rbind, rows), "r_values.csv", row.names = FALSE)
write.csv(d, "r_rows.csv", row.names = FALSE)
