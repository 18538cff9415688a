"""What users build with: graphs, tensors, and the functions of tensors."""
