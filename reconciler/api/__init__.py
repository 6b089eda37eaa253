"""The three kinds as models, and slim views of what the controller watches."""
