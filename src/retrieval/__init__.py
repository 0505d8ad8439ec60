"""Evidence retrieval: BM25 search, reranking and evidence selection."""
