"""The axis of runs, and the forms in which XLA compiles our loops well."""
