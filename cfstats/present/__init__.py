"""Labels, numbers and a `Report` as a table, a paragraph or a plot. It knows no study."""
