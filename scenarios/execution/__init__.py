"""Running replications: the runner, its progress, worker processes and saved results."""
