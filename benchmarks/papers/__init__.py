"""The experiments of T. Mathieu's thesis, run with streamrobust. See docs/papers.md."""
