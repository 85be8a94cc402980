"""Load tasks from benchmark suites and user tables, and split their rows."""
