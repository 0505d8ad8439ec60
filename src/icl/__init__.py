"""In-context learning: from prompts to label-word logits to classes."""
