"""Telling a memo from captured state that would change a job's answer."""
