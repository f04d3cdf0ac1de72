"""Disputes beside the league: each stages one defence or one opponent, and counts the claims upheld."""
