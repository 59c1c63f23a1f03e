"""Builds a job from a framework's own parts and records what it computes. Judges nothing."""


class Unavailable(Exception):
    """The framework, or its device, does not work on this machine."""
