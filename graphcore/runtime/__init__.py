"""What a running program needs of the system, and where its variables live. It knows no tensor."""
