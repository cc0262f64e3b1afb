"""What the user declared, checked against the rows."""
