# UNTRIED: this manifest has never been applied to a cluster.
#
# Checks 4 nodes of 8 GPUs. Replace IMAGE with one that has pgstore and the NCCL that your jobs use,
# and set the node and GPU counts. The verdict is the exit status and the log of pgstore-check.
#
#   kubectl create secret generic pgstore --from-literal=key="$(head -c 32 /dev/urandom | base64)"
#   kubectl apply -f kubernetes.yaml
#   kubectl logs -f job/pgstore-check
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
  completions: 4
  parallelism: 4
  # A worker that fails must not take the others down before they have given their evidence.
  completionMode: Indexed
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: pgworker
          image: IMAGE
          # Findings should name the machine, and a pod's hostname does not.
          command: [pgworker, --once, --server, pgstored, --key-file, /secret/key, --name, $(NODE)]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources:
            limits: {nvidia.com/gpu: 8}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: secret, secret: {secretName: pgstore, defaultMode: 0400}}
        - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pgstore-check
spec:
  # Only an inconclusive run, such as one that came before the daemon, is worth another try.
  backoffLimit: 4
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [1, 2]}}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: pgctl
          image: IMAGE
          command: [pgctl, run, check, --server, pgstored, --key-file, /secret/key,
                    --expect, "32", --wait, 10min]
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: secret, secret: {secretName: pgstore, defaultMode: 0400}}
