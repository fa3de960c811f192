"""Values, best policies and projections on MDPs with cycles; docs/cycles.md has the methods."""
