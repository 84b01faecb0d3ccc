"""Record-by-record steps: the reference interpreter, the generated loop, and the choice of tier."""

from nbmapreduce.runtime.steps.run import StepRun

__all__ = ["StepRun"]
