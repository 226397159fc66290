apiVersion: v1
kind: Pod
metadata:
  name: dcgmproftester
spec:
  restartPolicy: OnFailure
  containers:
    - name: dcgmproftester
      image: nvidia/samples:dcgmproftester-2.0.10-cuda11.0-ubuntu18.04
      args: ["--no-dcgm-validation", "-t 1004", "-d 120"]
      resources:
        limits:
          nvidia.com/gpu: 1
      securityContext:
        capabilities:
          add: ["SYS_ADMIN"]
