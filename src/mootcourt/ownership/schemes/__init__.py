"""One file per scheme: its honest claim, its score and its forgery."""
