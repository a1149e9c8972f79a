"""The mechanisms that the estimators share. Nothing here is public."""
