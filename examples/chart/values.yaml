replicas: 2
gpus: 1
