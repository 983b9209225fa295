"""Drafts a recipe from a project's own files. `drafting.draft_recipe` is the entry point."""
