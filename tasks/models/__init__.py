"""The models that `train` and `infer` time: how they are built and fed, and what a pass costs."""
