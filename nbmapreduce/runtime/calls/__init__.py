"""Slow calls: a step with `concurrency=`, `retries=`, `rate=` or an `async def` function.

    step.py     starts a task's calls ahead, and gives their answers to the step in order
    caller.py   makes them in threads or on the event loop, within the job's limits
    overlap.py  what the tasks that wait side by side in one process share

All of such a stage's tasks run in one process, which makes the limits exact. A task that has
started its last call stands aside, and the next begins. So small partitions keep the calls going.
"""
