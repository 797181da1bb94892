"""Options, stages, requests and the runner. Nothing here imports torch."""
