"""Lists an image's packages as a software bill of materials."""
