"""External commands as steps: `pipe` and Hadoop Streaming."""
