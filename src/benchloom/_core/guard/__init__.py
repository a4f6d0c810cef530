"""Makes every process of a trial use the files of its revision. It imports only the standard library."""
