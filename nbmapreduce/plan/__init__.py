"""From what the user asked for to the stages that compute it.

1. `nodes`: the logical plan, one immutable node for each verb called on a Dataset.
2. `planner`: walks the nodes, inputs first, and asks `strategies` how to compute each.
3. `drafts`: stages under construction. A shuffle seals one and starts the next.
4. `operators` and `steps`: what a sealed stage tells its tasks to do, as plain data.

Nothing here runs a task. What the planner must know of the world is in its `PlanContext`.
"""
