"""One request to the model: building it, making it fit, and sending it."""
