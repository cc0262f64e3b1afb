"""The columns of the same equations, under a strategy that is kept up over many periods."""
