"""Fast passes, the training loop and the job runner."""
