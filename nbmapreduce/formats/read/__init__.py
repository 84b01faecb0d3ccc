"""A reader for each format but CSV and workbooks."""
