"""The inference engines (`transformers`, `vllm` and `server`), their protocol and registry."""
