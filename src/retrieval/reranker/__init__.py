"""The Transformer reranker and its features, trained from random weights on the corpus and the train claims."""
