"""The folder that comes first on the PYTHONPATH of a guarded trial. It has only `sitecustomize`."""
