"""What several folders of tests share. The benchmarks import some of it too."""
