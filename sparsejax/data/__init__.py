"""The one door for users' data: what comes in is understood, or refused with the cause and the remedy.

`dataset` makes the pass. This layer imports no other, and loads pandas and scikit-learn only when it must.
"""
