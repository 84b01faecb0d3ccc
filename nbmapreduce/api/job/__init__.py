"""Running one job from the notebook, and the Job that its user sees."""
