"""What extends numba. Nothing here is public."""
