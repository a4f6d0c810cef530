"""The views: one select per file, whose first line says what one row is. A leading underscore marks a private one."""
