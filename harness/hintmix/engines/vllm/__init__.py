"""The `vllm` engine. Importing these modules does not import vLLM."""
