"""These run inside a stack: they keep to Python 3.6 and import nothing from stackbuild."""
