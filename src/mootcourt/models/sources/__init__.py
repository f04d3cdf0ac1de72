"""One file for each place that a model can come from. Each opens it as an `Opened`."""
