"""The detectors of Hugging Face's `transformers`. That library is optional, and imported only when one is loaded."""
