"""Can a false claim win, and does a true one survive theft?"""
