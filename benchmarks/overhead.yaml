# benchloom run benchmarks/overhead.yaml
repeats: 3
steps:
  peer:
    kind: python
    function: overhead.py:beside_peer
    args: {size: 512, blocks: 100}
    threads: 1
  reporting:
    kind: python
    function: overhead.py:reporting
    iterations: 20000
  background:
    kind: python
    function: overhead.py:background
    iterations: 300
