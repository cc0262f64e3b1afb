"""Long data: a row for each person and period, and the follow-up from each time zero."""
