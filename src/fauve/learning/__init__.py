"""Learn from stars whose parameters are known: calibrate a grid of models, or train one."""

from fauve.learning.study import calibrate, train

__all__ = ["calibrate", "train"]
