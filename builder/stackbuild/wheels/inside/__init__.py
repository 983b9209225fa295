"""Code that runs where a wheel is built, on Python 3.6 and later."""
