"""The saved format, its versions and their migrations."""
