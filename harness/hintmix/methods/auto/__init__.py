"""`auto`: successive halving over framings, demo strategies and instructions, within a budget."""
