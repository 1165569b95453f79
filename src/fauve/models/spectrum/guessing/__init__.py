"""What a first guess is made from: a reduced basis, and a search for the velocity."""
