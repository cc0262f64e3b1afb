"""A frame as checked columns and analysed rows."""
