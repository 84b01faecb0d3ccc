"""Running one job from the notebook, and the Job that its user sees.

An action makes a `driver.Driver`, plans with `planning.plan_job`, and reads the last stage's
output with `results` (all of it) or `lookahead` (as far as it needs).
"""
