"""The methods. Each depends on the frame and on artifacts, never on a sibling's internals."""
