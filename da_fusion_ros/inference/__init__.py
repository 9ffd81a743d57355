"""Checkpoints, pre- and post-processing, export and runtimes: a Frame to Masks."""
