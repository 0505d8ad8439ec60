"""Data loading, experiments and result tables for notebook.ipynb."""
