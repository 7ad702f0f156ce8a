"""Two edge clusters and a cloud in network namespaces, under traffic and faults."""
