"""Between records, Arrow arrays and other libraries' tables."""
