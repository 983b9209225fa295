"""Scripts that go into a stack, and activate it there."""
