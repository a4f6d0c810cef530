"""What results in SuperBench's keys mean. `_formats/superbench` reads and writes its files."""
