"""Many runs: the request, blocks, devices, hosts and checkpoints."""
