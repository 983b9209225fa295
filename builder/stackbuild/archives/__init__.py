"""Read package archives as streams, without unpacking them."""
