"""What can be fitted: a gridded spectrum, a Gaussian source, a user's function."""
