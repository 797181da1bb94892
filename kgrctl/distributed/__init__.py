"""Several processes on one stage. Rank 0 leads: it alone touches the workspace's contents."""
