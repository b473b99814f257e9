# Checks 4 nodes of 8 GPUs. Replace IMAGE with one built from Containerfile, and adapt the lines
# marked SITE. The verdict is the exit status and the log of pgstore-check. An API server accepts
# this file, but it has never run on a cluster: see docs/reference/kubernetes.md.
#
#   head -c 32 /dev/urandom | base64 |
#       kubectl create secret generic pgstore --from-file=key=/dev/stdin
#   kubectl apply -f kubernetes.yaml
#   kubectl logs -f job/pgstore-check    # once its pod runs
apiVersion: v1
kind: Service
metadata:
  name: pgstored
spec:
  selector: {app: pgstored}
  ports:
    - port: 29450
---
apiVersion: v1
kind: Pod
metadata:
  name: pgstored
  labels: {app: pgstored}
spec:
  automountServiceAccountToken: false
  containers:
    - name: pgstored
      image: IMAGE
      command: [pgstored, --state, /state, --key-file, /secret/key]
      volumeMounts:
        - {name: secret, mountPath: /secret, readOnly: true}
        - {name: state, mountPath: /state}
  volumes:
    - {name: secret, secret: {secretName: pgstore, defaultMode: 0400}}
    - {name: state, emptyDir: {}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pgstore-workers
spec:
  completions: 4  # SITE: the number of nodes
  parallelism: 4  # SITE: the same
  # A worker that fails must not take the others down before they have given their evidence.
  completionMode: Indexed
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: {app: pgworker}
      # SITE: RoCE needs an address on each RDMA port, so name the networks that your jobs attach.
      # annotations: {k8s.v1.cni.cncf.io/networks: "rail0,rail1"}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # Two workers on one node would bear one name.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: {matchLabels: {app: pgworker}}
              topologyKey: kubernetes.io/hostname
      containers:
        - name: pgworker
          image: IMAGE
          # Findings should name the machine, and a pod's hostname does not.
          command: [pgworker, --once, --server, pgstored, --key-file, /secret/key, --name, $(NODE),
                    --wait, 1h]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # SITE: add the NCCL variables of your jobs, such as NCCL_IB_HCA.
          resources:
            requests: {cpu: 16}  # SITE: two for each GPU
            limits:
              nvidia.com/gpu: 8  # SITE: all of a node's GPUs
              # SITE: each RDMA resource that your jobs ask for. Without one, NCCL uses TCP.
              rdma/rdma_shared_device_a: 1
          securityContext:
            # RDMA pins the memory that it sends from. Only root keeps an added capability.
            runAsUser: 0
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: secret, secret: {secretName: pgstore, defaultMode: 0400}}
        # NCCL needs more than a container's 64 MB.
        - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pgstore-check
spec:
  # The workers end with the run, so a second try would find none.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      initContainers:
        - name: wait-for-daemon
          image: IMAGE
          command: [timeout, 30m, sh, -c,
                    "until pgctl status --server pgstored --key-file /secret/key; do sleep 2; done"]
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
      containers:
        - name: pgctl
          image: IMAGE
          command: [pgctl, run, check, --server, pgstored, --key-file, /secret/key,
                    --wait, 30min, --expect, "32"]  # SITE: the number of GPUs in all
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: secret, secret: {secretName: pgstore, defaultMode: 0400}}
