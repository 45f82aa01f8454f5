"""Fine-tuning a detector so that weather or attacks take less from it, at a bounded cost in clean accuracy.

`job` runs it. `learner` has what is learnt from each crop, with the help of `weather`, `adversary` and `teacher`, and
`recipes` the optimisers' settings. `guard` chooses the result by its accuracy on the images of `held_out`. Nothing here
sees the images that an audit scores.
"""
