"""One module per file format. A reader yields tables; it neither renames, derives nor validates their columns."""
