"""The study's own models, each fitted when it is first needed."""
