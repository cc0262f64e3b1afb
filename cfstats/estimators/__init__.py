"""The equations for a treatment that is given once. Start at equations.py."""
