"""A named range around a written table, which tells its rows of empty cells from padding."""

import re
from typing import Any

NAME = "nbmapreduce_table"


def name_table(sheet: Any, rows: int, columns: int) -> None:
    """Spreadsheets move and resize the range as rows are inserted and deleted."""
    from openpyxl.utils import get_column_letter, quote_sheetname
    from openpyxl.workbook.defined_name import DefinedName

    cells = f"{quote_sheetname(sheet.title)}!$A$1:${get_column_letter(columns)}${rows}"
    sheet.defined_names[NAME] = DefinedName(NAME, attr_text=cells)


def table_rows(sheet: Any) -> range:
    """The numbers of the header's row and of the records', or none if the sheet does not say."""
    cells = getattr(sheet.defined_names.get(NAME), "attr_text", None) or ""
    match = re.search(r"!\$[A-Z]+\$(\d{1,7}):\$[A-Z]+\$(\d{1,7})$", cells)
    return range(int(match[1]), int(match[2]) + 1) if match else range(0)
