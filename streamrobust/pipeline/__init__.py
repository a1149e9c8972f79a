"""What `monitor`, `learn` and `predict` share: the way of a batch through stages, and their saved state."""
