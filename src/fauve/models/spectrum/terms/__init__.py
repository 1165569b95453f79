"""The pieces that add up to the model of an arm."""
