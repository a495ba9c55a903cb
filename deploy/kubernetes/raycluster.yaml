# A flray cluster for KubeRay 1.5.1 or later, with the groups of cluster.yaml.
# Build the Dockerfile, push it, and put its name in place of flray:0.1.0.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flray-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: flray
spec:
  rayVersion: 2.61.0
  # KubeRay 1.5.0 does not know this field. Without it the cluster asks for no token.
  authOptions: {mode: token}
  # It also lets the head's pod read this RayCluster, from which flray learns the groups.
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300

  # Ray's services, MLflow, each job's driver and one cell's server. No client trains here.
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: {fsGroup: 1000}
        containers:
          - name: ray-head
            image: &image flray:0.1.0
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://127.0.0.1:5000"}
              - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "20"}
            resources:
              requests: &head {cpu: "3", memory: 28Gi}
              limits: *head
          # It listens on the pod's loopback, and admits those who have the cluster's token. Its
          # output is a link with a secret, which is not for the pod's log.
          - name: mlflow
            image: *image
            command: [sh, -c, "exec flray ui --port=5000 > /dev/null"]
            env:
              - {name: MLFLOW_TRACKING_URI, value: "sqlite:////store/mlflow.db"}
              - {name: MLFLOW_ARTIFACTS_DESTINATION, value: /store/artifacts}
              # KubeRay makes this secret, under the cluster's name.
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: flray, key: auth_token}}
            resources:
              requests: &mlflow {cpu: "1", memory: 2Gi}
              limits: *mlflow
            volumeMounts:
              - {name: store, mountPath: /store}
        volumes:
          - name: store
            persistentVolumeClaim: {claimName: flray-store}

  workerGroupSpecs:
    # Clients: up to eight share a GPU, one for each CPU.
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: *image
              resources:
                requests: &gpu {cpu: "8", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: *gpu

    # Encryption. flray asks the autoscaler for `crypto`, so keep it equal to the CPUs.
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {resources: '"{\"crypto\": 16}"'}
      template:
        spec:
          containers:
            - name: ray-worker
              image: *image
              resources:
                requests: &cpu {cpu: "16", memory: 28Gi}
                limits: *cpu
