"""`--every`: raw events, gathered into one row for each key and interval."""
