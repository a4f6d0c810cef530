"""Lets the ranks of compared trials take turns on a node, so that all of them meet the same machine."""
