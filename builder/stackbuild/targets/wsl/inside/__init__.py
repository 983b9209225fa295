"""Holds the files that go into a distro. The Python among them must run on 3.6 and later."""
