"""What a fitted regression hands over: its predictions, its equation, a table and a file."""
