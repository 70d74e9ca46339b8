"""What the runner stands on: batches, worker processes, and saved results."""
