"""Inference engine: loads a frozen LLM and computes next-token logits."""
