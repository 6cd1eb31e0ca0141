"""`make fit`: the program that fits the scorer's constants. It is not part of the package."""
