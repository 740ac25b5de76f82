"""How values are stored, and how secrets in them are hidden."""
