"""From a project's requirement files, as they are found in the wild, to the draft of a recipe."""
