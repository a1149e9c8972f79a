"""The experiments of T. Mathieu's thesis, run with streamrobust. See results/README.md."""
