# A Ray cluster for the KubeRay operator, 1.5.1 or later. See docs/launching.md.
# Set the image, the number of replicas, and the workers' resources to those of a whole node.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: benchloom
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token  # The operator makes the Secret `benchloom`, and gives its token to every pod.

  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # The flow runs here, so no trial does.
      dashboard-host: 127.0.0.1  # `kubectl port-forward` still reaches it.
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: &pod-security
          runAsNonRoot: true
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: &image registry.example.com/benchloom:0.3.0
            workingDir: /work
            env:
              - {name: BENCHLOOM_RESULTS, value: /work/results}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            securityContext: &container-security
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: work, mountPath: /work}
        volumes:
          - name: work
            persistentVolumeClaim: {claimName: benchloom-work}

  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      labels: {pool: gpu}  # A step chooses these nodes with `labels: {pool: gpu}`.
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          affinity:
            podAntiAffinity:  # Ray takes a pod for a node. Two on one machine would time side by side.
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {ray.io/node-type: worker}
          containers:
            - name: worker
              image: *image
              env:
                - {name: BENCHLOOM_CACHE, value: /cache/benchloom}
                - {name: BENCHLOOM_CACHE_GB, value: "100"}
                - {name: HF_HOME, value: /cache/huggingface}
                - name: HF_TOKEN  # For gated models.
                  valueFrom:
                    secretKeyRef: {name: huggingface, key: token, optional: true}
              resources:
                limits: {cpu: "90", memory: 900Gi, nvidia.com/gpu: "8"}  # Requests default to the same.
              securityContext: *container-security
              volumeMounts:
                - {name: cache, mountPath: /cache}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: cache
              emptyDir: {sizeLimit: 300Gi}
            - name: shared-memory  # For NCCL, data loaders and Ray's object store. It counts as the pod's memory.
              emptyDir: {medium: Memory}
---
# Campaigns, data and results. It outlives the pods and the RayCluster, but not `kubectl delete -f` of this file.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: benchloom-work
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# torch.distributed has no token, so only the cluster's own pods may connect to them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: benchloom
spec:
  podSelector: &own-pods
    matchLabels: {ray.io/cluster: benchloom}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *own-pods
