"""Tables, statistics and the HTML report for finished runs. Nothing here loads a model."""
