"""Capture frames, and label them with an annotation tool or by depth difference."""
