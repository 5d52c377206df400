"""Policy iteration as a controller: `offline` on a model, and `online` on data from the running loop.

The online algorithm is in `learner`. Its modules work on stacks of runs. Stacked products and LAPACK
process each matrix independently, so a run's results do not depend on its batch.
"""
