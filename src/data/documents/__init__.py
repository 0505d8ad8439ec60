"""Parse PDF, DOCX, HTML, Markdown and plain text files into paragraphs."""
