"""The inputs and answers of the course's exercises: a module for each lesson.

An input is a function of a `random.Random`. It plants every case that tells a right job from a
nearly right one, so that a verdict does not depend on chance. An answer is a plain function of that
list, or of any part of it; it raises `ValueError` for a part that has no single answer.
"""
