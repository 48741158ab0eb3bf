"""Converts the document model to HTML, LaTeX, Markdown and image files."""
