"""Defines and stores the batch, the JSON file that each stage of a sweep reads and extends."""
