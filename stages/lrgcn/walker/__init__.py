"""The walker: a policy that follows edges, and the rules behind its paths (MLN-RL)."""
