"""Builds a job from a framework's own parts and records what it computes. Judges nothing."""
