"""The phrase index: a suffix array, in which a phrase of any length can be counted and found.

It holds **codes**: each id plus 1, and END after every document.
"""
