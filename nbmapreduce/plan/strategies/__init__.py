"""How each kind of node is computed: functions from its inputs' drafts to its own."""
