"""Goes on the agent's PYTHONPATH, so it holds nothing but `sitecustomize`."""
