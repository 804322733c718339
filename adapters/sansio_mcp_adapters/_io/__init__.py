"""What adapters need of the operating system: event loops, worker threads, descriptors and signals."""
