"""What users declare: jobs, their options, limits, chains and batches. It imports no model."""
