"""Answers for people, which change no decision: `explain` says why one group is where it is, and `stats`
gives the numbers behind the metrics.
"""
