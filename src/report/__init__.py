"""Render results as terminal text, HTML, Markdown, LaTeX and plots."""
