"""Zero-shot architecture search, and the tuning of iteration counts."""
