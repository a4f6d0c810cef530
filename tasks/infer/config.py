from benchloom.tasks.models.config import Attention, ModelStep
from benchloom.tasks.step import Count, Natural


class Infer(ModelStep):
    attention: Attention = "auto"
    warmup: Natural = 10
    iterations: Count = 100  # Fewer would say little about the tail.
