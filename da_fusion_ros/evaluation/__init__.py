"""The segmentation metric and evaluation reports."""
