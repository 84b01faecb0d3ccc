"""Starting a master and workers, together on this machine or one by one."""
