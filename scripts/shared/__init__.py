"""What the benchmarks and studies share. A script that uses it first puts scripts/ on its path."""
