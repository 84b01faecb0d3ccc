"""`Dataset.checkpoint`: records kept in the store, with an account of what they were made from.

identity.py      fingerprints of the plan's code and settings, and of each partition's input
dependencies.py  the files and variables that its functions turned out to read
ledger.py        the account, which is stored in the tag's manifest
update.py        compares the two, runs the partitions that are missing, and commits each
"""
