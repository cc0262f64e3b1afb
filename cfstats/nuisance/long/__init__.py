"""The models of a long study: for treatment and loss in each period, and for its outcomes."""
