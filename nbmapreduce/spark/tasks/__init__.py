"""What an RDD's methods run on the workers. Nothing here imports the notebook's side."""
