"""What a function's answer depends on besides its input and its capture, and how that travels.

`process` holds the settings that go with each job. `step` holds what is fixed when a step is
declared: its random seeds, and the values that it reads from installed modules.
"""
