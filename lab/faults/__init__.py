"""`make faults`: seeded random faults against the real agent and a real etcd, with no Kubernetes."""
