"""Samples, losses, the trainer and run directories. Inference never imports this."""
