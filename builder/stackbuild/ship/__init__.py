"""Move images between the store and other tools."""
