"""The twin and the autoscaler against servers that are not ours."""
