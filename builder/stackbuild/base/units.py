"""Formats sizes for people to read."""


def format_size(size: float) -> str:
    if 0 < size < 999_500:
        return f"{max(size / 1e3, 1):.0f} kB"
    return f"{size / 1e9:.2f} GB" if size >= 999_500_000 else f"{size / 1e6:.0f} MB"
