"""What is read and kept: case files, other people's models, corpora, baselines and campaign folders."""
