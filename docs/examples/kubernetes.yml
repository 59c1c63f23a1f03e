# Tests each op and burns each card of every GPU node, and then votes.
# Set the image, which needs lockstep on its PATH, and the number of cards in a node. Then:
#
#   kubectl apply -f kubernetes.yml
#   kubectl rollout status daemonset/lockstep-burn --timeout 1h
#   kubectl get pods -l app=lockstep-burn -o wide    # a Pending pod's node is not in the vote
#   kubectl patch job/lockstep-vote --type merge -p '{"spec": {"suspend": false}}'
#   kubectl logs --follow job/lockstep-vote          # the page is in /reports/vote
#   kubectl delete -f kubernetes.yml                 # frees the cards, and removes the reports
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lockstep-reports
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 50Gi
---
# A DaemonSet puts one pod on each node. Its pods may not end, so the work is in an init container,
# and a pod is ready once that is done.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lockstep-burn
spec:
  selector:
    matchLabels:
      app: lockstep-burn
  template:
    metadata:
      labels:
        app: lockstep-burn
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.present: "true"  # as NVIDIA's GPU Operator labels them
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      initContainers:
        - name: burn
          image: registry.example.com/lockstep:1
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          command: [sh, -c]
          # A failure is for the vote to tell. Kubernetes would run the container again, over it.
          args:
            - |
              out=/reports/nodes/$NODE
              mkdir -p "$out/ops" "$out/burn"
              set -- --backend cuda --each-device --label "$NODE"
              lockstep run --tags kernels --out "$out/ops" "$@"
              lockstep run --tags burn --for 10m --out "$out/burn" "$@"
              exit 0
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: reports
              mountPath: /reports
      containers:
        - name: done
          image: registry.k8s.io/pause:3.10
      volumes:
        - name: reports
          persistentVolumeClaim:
            claimName: lockstep-reports
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep-vote
spec:
  suspend: true
  backoffLimit: 0
  template:
    spec:
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: vote
          image: registry.example.com/lockstep:1
          command: [sh, -c, lockstep vote --strict /reports/nodes --out /reports/vote]
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
          volumeMounts:
            - name: reports
              mountPath: /reports
      volumes:
        - name: reports
          persistentVolumeClaim:
            claimName: lockstep-reports
