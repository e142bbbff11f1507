"""What the CPU lacks, and the plain form of a model that does without it."""
