"""Bytes into Arrow batches, and back."""
