# The steps of node-check, and then each of the operators' programs that the nodes have.
# `benchloom diagnose latest` names the bad nodes.
name: acceptance
steps:
  kernel-launch:
    kind: kernel-launch
    placement: each-gpu
    timeout: 5m
  gemm:
    kind: gemm
    placement: each-gpu
    precision: all
    sizes: [8192]
    iterations: 30
    timeout: 10m
    without_gpus: {sizes: [256], iterations: 10}
  memory-bandwidth:
    kind: memory-bandwidth
    placement: each-gpu
    parallel: false  # GPUs share their links to the host, so copies made at once would slow each other.
    iterations: 30
    timeout: 5m
    without_gpus: {iterations: 10, size_bytes: 134217728}
  peer:
    kind: memory-bandwidth
    operations: [peer]
    placement: each-gpu
    parallel: false
    timeout: 5m
  attention:
    kind: attention
    placement: each-gpu
    timeout: 5m
  collective:
    kind: collective
    placement: each-node
    gpus: all
    timeout: 10m
    without_gpus: &two-ranks {gpus: 0, ranks: 2}
  sharding-matmul:
    kind: sharding-matmul
    placement: each-node
    gpus: all
    timeout: 10m
    without_gpus: *two-ranks
  overlap:
    kind: overlap
    placement: each-node
    gpus: all
    timeout: 5m
    without_gpus: *two-ranks
  pairs:
    kind: collective
    operations: [all-reduce]
    sizes: [4096, 1073741824]
    placement: each-pair
    gpus: all
    timeout: 5m
    without_gpus: {gpus: 0, sizes: [4096, 4194304]}
  resnet:
    kind: train
    model: preset:resnet-50
    batch_size: 128
    warmup: 10
    iterations: 50
    placement: each-gpu
    matrix: {precision: [float32, float16]}
    timeout: 10m
    without_gpus: {batch_size: 2, image_size: 32, warmup: 1, iterations: 3}
  burn:
    kind: burn
    placement: each-gpu
    duration: 2m
    timeout: 10m
    without_gpus: {duration: 2s}
  fio:
    kind: command
    parser: fio
    # It writes only to a new file with the trial's id in its name, and removes that.
    run: [fio, --output-format=json, "--directory={directory}", "--filename=benchloom-{trial}",
          "--size={size}", --direct=1, --ioengine=libaio, --iodepth=32, --time_based, "--runtime={seconds}",
          --name=sequential, --rw=readwrite, --bs=1m, --name=random, --stonewall, --rw=randrw, --bs=4k, --unlink=1]
    args: {directory: ., size: 4g, seconds: 20}
    placement: each-node
    optional: true
    timeout: 10m
    without_gpus: {args: {directory: ., size: 64m, seconds: 2}}
  iperf3:
    kind: command
    parser: iperf3
    server: [iperf3, --server, --one-off, --bind, "{server}", --port, "{port}"]
    run: [iperf3, --client, "{server}", --port, "{port}", --bidir, --parallel, 4, --time, "{seconds}", --json]
    args: {seconds: 10}
    placement: screened-pairs
    optional: true
    timeout: 2m
    without_gpus: {args: {seconds: 3}}
  perftest:
    kind: command
    parser: perftest
    server: [ib_write_bw, -s, 1048576, -D, 10, -F, --report_gbits, -p, "{port}"]
    run: [ib_write_bw, -s, 1048576, -D, 10, -F, --report_gbits, -p, "{port}", "{server}"]
    placement: screened-pairs
    optional: true
    timeout: 2m
  nccl-tests: &on-all-gpus
    kind: command
    parser: nccl-tests
    run: [all_reduce_perf, -b, 8, -e, 1G, -f, 8, -g, "{gpus}"]
    placement: each-node
    gpus: all
    optional: true
    timeout: 20m
    without_gpus: {gpus: 0}
  nvbandwidth:
    <<: *on-all-gpus
    parser: nvbandwidth
    run: [nvbandwidth, -j, -t, host_to_device_memcpy_ce, device_to_host_memcpy_ce, device_to_device_memcpy_read_ce]
  dcgmi:
    <<: *on-all-gpus
    parser: dcgmi
    run: [dcgmi, diag, -r, 2, -j]
  gpu-burn:
    <<: *on-all-gpus
    parser: gpu-burn
    # It looks for its kernel in the folder that it is started from.
    run: [sh, -c, 'cd "$(dirname "$(readlink -f "$(command -v gpu_burn)")")" && exec ./gpu_burn -tc 120']
    requires: [gpu_burn]
  stream:
    kind: command
    parser: stream
    run: [stream_c.exe]  # As STREAM's own Makefile names it. A plain `stream` is often ImageMagick's.
    # Build it with -DSTREAM_ARRAY_SIZE=200000000, or its arrays may fit the cache.
    placement: each-node
    optional: true
    timeout: 5m
  hpl:
    kind: command
    parser: hpl
    run: [xhpl]
    files: [HPL.dat]
    placement: each-node
    optional: true
    timeout: 20m
