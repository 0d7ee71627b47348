"""What a model is: its card, its signature, its files, and how it is loaded."""
