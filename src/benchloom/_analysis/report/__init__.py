"""The HTML report: a module makes each section's blocks, and `html` draws them."""
