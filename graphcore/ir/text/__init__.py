"""The text form of a module, and of a whole graph file: its printer and its parser."""
