"""Geometry of depth images: arrays in, arrays out."""
