"""The phrase index: a suffix array, in which a phrase of any length can be counted and found.

It holds **codes**: each id plus 1, and END, which is 0, between documents. The text is cut into
**parts** that can each be sorted in memory. Start at `index.py`.
"""
