"""The public functions: open the inputs, run a study, save the result."""
