"""Exports: the copies of revisions that trials read in place of the checkout."""
