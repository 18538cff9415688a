"""What `graphc dump` writes besides text: a description as plain data, and drawings of it."""
