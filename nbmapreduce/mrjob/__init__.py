"""A stand-in for the mrjob package: `from nbmapreduce.mrjob import MRJob, MRStep, protocol`.

job.py, step.py, protocol.py, compat.py   mrjob's own names
runner.py   runs a job from its command line, and keeps its output and counters
chain.py    turns the job's steps into a Dataset
tasks.py    in a task: calls the job's methods on lines, as mrjob does
shared_state.py   in a task: keeps class attributes and globals from passing between tasks
"""

from nbmapreduce.mrjob import protocol
from nbmapreduce.mrjob.job import MRJob
from nbmapreduce.mrjob.step import MRStep

__all__ = ["MRJob", "MRStep", "protocol"]
