"""The bulletin board: an append-only log of commitments. It needs no torch."""
