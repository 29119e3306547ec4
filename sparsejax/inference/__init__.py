"""What is built on a fit, whichever solver made it: which effects there are, where, and how surely."""
