"""Model-free estimates of survival, and scores of predictions."""
