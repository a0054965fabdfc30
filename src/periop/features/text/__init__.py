"""Text cleaning, the pretrained encoder and its embeddings."""
