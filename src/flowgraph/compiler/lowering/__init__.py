"""From the structured form to the tensor form: fixes dtypes and ranks, names sizes, and applies each op's rule."""
