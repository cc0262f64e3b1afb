# What the R scripts share.

# The rows that a test draws or loads. `python` must have the extra `test`.
rows <- function(name) {
  lines <- system2("python", c("common.py", name), stdout = TRUE)
  stopifnot(is.null(attr(lines, "status")))
  structure(read.csv(text = lines[-1], na.strings = ""), version = lines[1])
}

# Writes name.csv, under a line that gives its script and the versions in use.
# The dots take whatever came from rows().
save_values <- function(parts, name, packages, ...) {
  own <- sapply(packages, function(p) paste(p, packageDescription(p)$Version))
  versions <- paste(c(paste("R", getRversion()), own, lapply(list(...), attr, "version")), collapse = ", ")
  file <- file(paste0(name, ".csv"), "w")
  on.exit(close(file))
  writeLines(sprintf("# Made by make_%s.R with %s", name, versions), file)
  write.csv(do.call(rbind, parts), file, row.names = FALSE, na = "")
}
