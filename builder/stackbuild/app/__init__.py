"""Carries out each operation of the command line, by calling the other packages in order."""
