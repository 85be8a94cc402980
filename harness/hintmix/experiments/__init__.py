"""Plans and executes the cells of an experiment."""
