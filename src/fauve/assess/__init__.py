"""What runs many fits: simulating, validating, forecasting, calibrating and checking a grid."""
