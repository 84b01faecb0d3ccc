"""Reading a sheet of a workbook as a table."""
